//! A small classifier and its dataset, generated from a seed.
//!
//! Each class is a pattern of light and dark pixels with additive noise. Each hidden unit detects one class,
//! so the network is accurate without training and has many redundant weights.

use baresim::prune::Dataset;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use rten_onnx::onnx::{
    AttributeProto, AttributeType, DataType, Dimension, GraphProto, ModelProto, NodeProto,
    OperatorSetIdProto, TensorProto, TensorShapeProto, TypeProto, TypeProtoTensor, ValueInfoProto,
};

pub const IMAGE_WIDTH: usize = 6;
const PIXEL_COUNT: usize = IMAGE_WIDTH * IMAGE_WIDTH;
const CLASS_COUNT: usize = 4;
const LAYER_WIDTHS: [usize; 4] = [PIXEL_COUNT, 16, 12, CLASS_COUNT];
pub const WEIGHT_COUNT: usize = 36 * 16 + 16 * 12 + 12 * 4;

/// Returns 1 if `pixel` is light in the pattern of `class`, and −1 if it is dark. Any two classes differ in
/// about half of the pixels.
fn get_pattern_value(class: usize, pixel: usize) -> f32 {
    if ((class + 1) & pixel).count_ones().is_multiple_of(2) { 1.0 } else { -1.0 }
}

/// Images as bytes, and their labels.
#[derive(Clone)]
pub struct Images {
    pub pixels: Vec<u8>,
    pub labels: Vec<u8>,
}

impl Images {
    pub fn new(image_count: usize, seed: u64) -> Self {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        let labels: Vec<u8> = (0..image_count).map(|_| rng.random_range(0..CLASS_COUNT as u8)).collect();
        let means = labels
            .iter()
            .flat_map(|&class| (0..PIXEL_COUNT).map(move |pixel| get_pattern_value(class.into(), pixel)));
        let pixels = means.map(|mean| (128.0 + 32.0 * mean + rng.random_range(-90.0..90.0)) as u8).collect();
        Self { pixels, labels }
    }

    pub fn to_normalized_pixels(&self) -> Vec<f32> {
        self.pixels.iter().map(|&pixel| f32::from(pixel) / 255.0).collect()
    }

    pub fn to_dataset(&self) -> Dataset {
        let labels: Vec<usize> = self.labels.iter().map(|&label| label.into()).collect();
        Dataset::new(self.to_normalized_pixels(), &[labels.len(), IMAGE_WIDTH, IMAGE_WIDTH], labels).unwrap()
    }

    /// Returns the percentage of the images from `start_index` onwards that `model` classifies correctly,
    /// evaluated by `rten`.
    pub fn measure_accuracy(&self, model: &[u8], start_index: usize) -> f64 {
        let (values, labels) = (self.to_normalized_pixels(), &self.labels[start_index..]);
        let input = rten::ValueView::from_shape(
            [labels.len(), 1, IMAGE_WIDTH, IMAGE_WIDTH],
            &values[start_index * PIXEL_COUNT..],
        )
        .unwrap();
        let output = rten::Model::load(model.to_vec()).unwrap().run_one(input.into(), None).unwrap();
        let ([_, _], scores) = output.into_shape_vec::<f32, 2>().unwrap();
        let predict_class =
            |scores: &[f32]| (0..CLASS_COUNT).rev().max_by(|&i, &j| scores[i].total_cmp(&scores[j])).unwrap();
        let correct_predictions = scores
            .chunks(CLASS_COUNT)
            .zip(labels)
            .filter(|&(scores, &label)| predict_class(scores) == usize::from(label));
        100.0 * correct_predictions.count() as f64 / labels.len() as f64
    }
}

/// Encodes `elements` as an IDX file of unsigned bytes.
pub fn encode_idx(shape: &[usize], elements: &[u8]) -> Vec<u8> {
    let axes = shape.iter().flat_map(|&axis| (axis as u32).to_be_bytes());
    [0, 0, 8, shape.len() as u8].into_iter().chain(axes).chain(elements.iter().copied()).collect()
}

/// Builds an identity convolution followed by three dense layers, each with a different ONNX encoding.
pub fn build_graph() -> GraphProto {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut initializer = vec![create_tensor("kernel", &[1; 4], vec![1.0])];
    for (layer, &[input_count, output_count]) in LAYER_WIDTHS.array_windows().enumerate() {
        let mut sample_weight = |output: usize, input: usize| {
            let is_same_class = input % CLASS_COUNT == output % CLASS_COUNT;
            let mean = if layer == 0 {
                get_pattern_value(output % CLASS_COUNT, input)
            } else if is_same_class {
                1.0
            } else {
                -0.3
            };
            0.3 * (mean + rng.random_range(-0.3..0.3))
        };
        let rows: Vec<Vec<f32>> =
            (0..output_count).map(|j| (0..input_count).map(|i| sample_weight(j, i)).collect()).collect();
        let compute_bias = |row: &Vec<f32>| if layer == 0 { -0.5 * row.iter().sum::<f32>() } else { 0.01 };
        let input_major_weights = (0..input_count).flat_map(|input| rows.iter().map(move |row| row[input]));
        initializer.push(create_tensor(
            &format!("b{layer}"),
            &[output_count],
            rows.iter().map(compute_bias).collect(),
        ));
        initializer.push(match layer {
            0 => create_tensor("w0", &[output_count, input_count], rows.concat()),
            _ => create_tensor(
                &format!("w{layer}"),
                &[input_count, output_count],
                input_major_weights.collect(),
            ),
        });
    }
    let transposed = AttributeProto { i: Some(1), ..create_attribute("transB", AttributeType::INT) };
    let kernel_shape =
        AttributeProto { ints: vec![1, 1], ..create_attribute("kernel_shape", AttributeType::INTS) };
    let factors = ["alpha", "beta"]
        .map(|name| AttributeProto { f: Some(2.0), ..create_attribute(name, AttributeType::FLOAT) });
    let node = vec![
        NodeProto { attribute: vec![kernel_shape], ..create_node("Conv", &["images", "kernel"], "planes") },
        create_node("Flatten", &["planes"], "features"),
        NodeProto { attribute: vec![transposed], ..create_node("Gemm", &["features", "w0", "b0"], "sums0") },
        create_node("Relu", &["sums0"], "hidden0"),
        create_node("MatMul", &["hidden0", "w1"], "products1"),
        create_node("Add", &["b1", "products1"], "sums1"),
        create_node("Relu", &["sums1"], "hidden1"),
        NodeProto { attribute: factors.into(), ..create_node("Gemm", &["hidden1", "w2", "b2"], "logits") },
        create_node("Softmax", &["logits"], "probabilities"),
    ];
    let input = vec![create_value_info("images", &[None, Some(1), Some(IMAGE_WIDTH), Some(IMAGE_WIDTH)])];
    let output = vec![create_value_info("probabilities", &[None, Some(CLASS_COUNT)])];
    GraphProto { node, initializer, input, output, value_info: Vec::new() }
}

/// Encodes the fixture graph as an ONNX file after applying `modify_graph`.
pub fn encode_model(modify_graph: impl FnOnce(&mut GraphProto)) -> Vec<u8> {
    let mut graph = build_graph();
    modify_graph(&mut graph);
    let opset_import = vec![OperatorSetIdProto { domain: Some(String::new()), version: Some(13) }];
    ModelProto { ir_version: Some(7), graph: Some(graph), opset_import, ..ModelProto::default() }
        .write_buf()
        .unwrap()
}

pub fn get_initializer_mut<'a>(graph: &'a mut GraphProto, name: &str) -> &'a mut TensorProto {
    graph.initializer.iter_mut().find(|tensor| tensor.name.as_deref() == Some(name)).unwrap()
}

pub fn create_node(operator: &str, inputs: &[&str], output: &str) -> NodeProto {
    let input = inputs.iter().map(ToString::to_string).collect();
    NodeProto { op_type: Some(operator.into()), input, output: vec![output.into()], ..NodeProto::default() }
}

pub fn create_value_info(name: &str, axes: &[Option<usize>]) -> ValueInfoProto {
    let dim = axes.iter().map(|axis| Dimension { dim_value: axis.map(|axis| axis as i64), dim_param: None });
    let shape = Some(TensorShapeProto { dim: dim.collect() });
    let tensor_type = Some(TypeProtoTensor { elem_type: Some(DataType::FLOAT), shape });
    ValueInfoProto { name: Some(name.into()), r#type: Some(TypeProto { tensor_type, sequence: None }) }
}

pub fn create_tensor(name: &str, shape: &[usize], float_data: Vec<f32>) -> TensorProto {
    let dims = shape.iter().map(|&axis| axis as i64).collect();
    TensorProto {
        name: Some(name.into()),
        dims,
        data_type: Some(DataType::FLOAT),
        float_data,
        ..TensorProto::default()
    }
}

pub fn create_attribute(name: &str, attribute_type: AttributeType) -> AttributeProto {
    AttributeProto { name: Some(name.into()), r#type: Some(attribute_type), ..AttributeProto::default() }
}
