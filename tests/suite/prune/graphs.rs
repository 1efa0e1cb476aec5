//! The graph forms that exporters produce, and the operators that the runtime would misread.

use baresim::Options;
use baresim::prune::{Dataset, Model, Pruned, Pruning};
use rten_onnx::onnx::{AttributeProto, AttributeType, GraphProto, NodeProto};

use super::fixture::{
    IMAGE_WIDTH, Images, create_attribute, create_node, create_tensor, create_value_info, encode_model,
    get_initializer_mut,
};

const RECORD_COUNT: usize = 1200;

fn prune_graph(dataset: &Dataset, modify_graph: impl FnOnce(&mut GraphProto)) -> baresim::Result<Pruned> {
    Pruning::new(5.0).run(
        &Model::from_bytes(encode_model(modify_graph))?,
        dataset,
        &Options::default().effort(0.02),
    )
}

/// Checks that the modified graph is pruned exactly as the fixture is, and that the result can be read back.
#[track_caller]
fn assert_equivalent(modify_graph: impl FnOnce(&mut GraphProto)) {
    let dataset = Images::new(RECORD_COUNT, 0).to_dataset();
    let (expected, actual) =
        (prune_graph(&dataset, |_| ()).unwrap(), prune_graph(&dataset, modify_graph).unwrap());
    assert_eq!(actual.history(), expected.history());
    assert_stored_metrics(&actual, &dataset);
}

#[track_caller]
fn assert_stored_metrics(pruned: &Pruned, dataset: &Dataset) {
    let model = Model::from_bytes(pruned.onnx()).unwrap();
    let stored = *Pruning::new(5.0).run(&model, dataset, &Options::default().effort(0.02)).unwrap().before();
    assert_eq!(
        (stored.nonzero_count, stored.accuracy),
        (pruned.after().nonzero_count, pruned.after().accuracy)
    );
    assert!(stored.nonzero_count < pruned.before().nonzero_count);
}

#[track_caller]
fn assert_rejected(modify_graph: impl FnOnce(&mut GraphProto), expected: &str) {
    let message =
        prune_graph(&Images::new(RECORD_COUNT, 0).to_dataset(), modify_graph).unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

/// Replaces the identity convolution with a 2 × 2 kernel that is the identity only if the padding precedes the image.
fn use_same_lower_padding(graph: &mut GraphProto, stride: i64) {
    *get_initializer_mut(graph, "kernel") = create_tensor("kernel", &[1, 1, 2, 2], vec![0.0, 0.0, 0.0, 1.0]);
    graph.node[0].attribute = vec![
        AttributeProto {
            s: Some("SAME_LOWER".into()),
            ..create_attribute("auto_pad", AttributeType::STRING)
        },
        AttributeProto { ints: vec![stride; 2], ..create_attribute("strides", AttributeType::INTS) },
    ];
}

#[test]
fn embedding_output_is_not_taken_for_logits() {
    assert_equivalent(|graph| graph.output.insert(0, create_value_info("sums1", &[None, Some(12)])));
}

#[test]
fn independent_dense_outputs_require_a_name() {
    let add_head = |graph: &mut GraphProto| {
        graph.initializer.push(create_tensor("other", &[36, 2], vec![1.0; 72]));
        graph.node.push(create_node("MatMul", &["features", "other"], "box"));
        graph.output.insert(0, create_value_info("box", &[None, Some(2)]));
    };
    assert_rejected(add_head, "--logits");
    let directory = crate::support::TempDirectory::with_files(&[]);
    let path = directory.write_file("model.onnx", encode_model(add_head));
    assert_eq!(Model::open_with_logits(&path, Some("probabilities")).unwrap().class_count(), 4);
}

#[test]
fn same_lower_padding_precedes_the_image() {
    assert_equivalent(|graph| use_same_lower_padding(graph, 1));
    assert_rejected(|graph| use_same_lower_padding(graph, 2), "SAME_LOWER");
}

#[test]
fn weights_are_read_through_constant_identity_and_transpose_nodes() {
    assert_equivalent(|graph| {
        let index = graph.initializer.iter().position(|tensor| tensor.name.as_deref() == Some("w0")).unwrap();
        let value = AttributeProto {
            t: Some(graph.initializer.remove(index)),
            ..create_attribute("value", AttributeType::TENSOR)
        };
        graph.node[2].attribute.clear();
        let nodes = [
            NodeProto { attribute: vec![value], ..create_node("Constant", &[], "constant") },
            create_node("Transpose", &["constant"], "transposed"),
            create_node("Identity", &["transposed"], "w0"),
        ];
        graph.node.splice(..0, nodes);
    });
}

#[test]
fn scikit_learn_outputs_lead_to_logits() {
    assert_equivalent(|graph| {
        let axis = AttributeProto { i: Some(1), ..create_attribute("axis", AttributeType::INT) };
        graph.node.extend([
            NodeProto { attribute: vec![axis], ..create_node("ArgMax", &["probabilities"], "index") },
            create_node("ArrayFeatureExtractor", &["classes", "index"], "class"),
            create_node("Cast", &["class"], "label"),
            create_node("ZipMap", &["probabilities"], "map"),
        ]);
        graph.output = ["label", "map"].map(|name| create_value_info(name, &[None])).into();
    });
}

#[test]
fn single_logit_classifies_two_classes() {
    let images = Images::new(RECORD_COUNT, 0);
    let labels: Vec<usize> = images.labels.iter().map(|&label| usize::from(label == 0)).collect();
    let dataset =
        Dataset::new(images.to_normalized_pixels(), &[RECORD_COUNT, IMAGE_WIDTH, IMAGE_WIDTH], labels)
            .unwrap();
    let pruned = prune_graph(&dataset, |graph| {
        let weights = get_initializer_mut(graph, "w2").float_data.iter().step_by(4).copied().collect();
        *get_initializer_mut(graph, "w2") = create_tensor("w2", &[12, 1], weights);
        *get_initializer_mut(graph, "b2") = create_tensor("b2", &[1], vec![-0.1]);
        graph.node[8].op_type = Some("Sigmoid".into());
    });
    let pruned = pruned.unwrap();
    assert!(pruned.before().accuracy > 85.0);
    assert_stored_metrics(&pruned, &dataset);
}

#[test]
fn model_near_chance_is_rejected() {
    assert_rejected(|graph| get_initializer_mut(graph, "w2").float_data.fill(0.0), "chance gives");
}
