//! Invalid models and datasets produce an input error that names the cause.

use baresim::prune::{Dataset, Model, Pruning};
use baresim::{Error, Options, Result};
use rten_onnx::onnx::{DataType, GraphProto};

use super::fixture::{
    IMAGE_WIDTH, Images, create_node, create_value_info, encode_model, get_initializer_mut,
};

#[track_caller]
fn assert_input_error<T: std::fmt::Debug>(result: Result<T>, expected_message: &str) {
    assert!(
        matches!(&result, Err(Error::Input(message)) if message.contains(expected_message)),
        "{expected_message}: {result:?}"
    );
}

fn prune_model(model: &[u8], dataset: &Dataset, pruning: Pruning) -> Result<usize> {
    let pruned = pruning.run(&Model::from_bytes(model)?, dataset, &Options::default().effort(0.01))?;
    Ok(pruned.after().nonzero_count)
}

#[test]
fn invalid_model_error_names_the_cause() {
    type GraphMutation = fn(&mut GraphProto);
    let cases: [(GraphMutation, &str); 14] = [
        (
            |graph| graph.node[3].op_type = Some("Tanh".into()),
            r#"the Tanh node "hidden0" is not supported between"#,
        ),
        (
            |graph| graph.node[8].op_type = Some("Neg".into()),
            r#"the Neg node "probabilities" is not supported at the end"#,
        ),
        (
            |graph| graph.node[3].op_type = Some("Identity".into()),
            r#"no single Relu follows the Gemm node "sums0""#,
        ),
        (|graph| graph.node[0].op_type = Some("Mystery".into()), "Mystery"),
        (
            |graph| graph.node.push(create_node("Neg", &["hidden0"], "other")),
            r#"more than one node reads "hidden0""#,
        ),
        (|graph| graph.node.push(create_node("Neg", &["w1"], "other")), r#"more than one node reads "w1""#),
        (
            |graph| graph.node[8] = create_node("Identity", &["probabilities"], "probabilities"),
            "no node gives",
        ),
        (|graph| graph.node[4].input[1] = "planes".into(), r#"more than one node reads "planes""#),
        (
            |graph| get_initializer_mut(graph, "w1").data_type = Some(DataType::FLOAT16),
            r#""w1" holds FLOAT16"#,
        ),
        (|graph| get_initializer_mut(graph, "w1").float_data[3] = f32::NAN, r#""w1" holds NaN"#),
        (
            |graph| get_initializer_mut(graph, "w2").dims = vec![12, 5],
            "the shape [12, 5], but holds 48 numbers",
        ),
        (|graph| get_initializer_mut(graph, "w1").dims = vec![12, 16], "its layer has 16 outputs"),
        (
            |graph| graph.input = vec![create_value_info("images", &[None, Some(3), Some(8), Some(8)])],
            "[3, 8, 8], not [6, 6]",
        ),
        (
            |graph| get_initializer_mut(graph, "kernel").float_data[0] = f32::INFINITY,
            "its first dense layer is given inf",
        ),
    ];
    let dataset = Images::new(100, 0).to_dataset();
    for (mutate, expected_message) in cases {
        assert_input_error(prune_model(&encode_model(mutate), &dataset, Pruning::new(1.0)), expected_message);
    }
}

#[test]
fn truncated_or_corrupted_model_does_not_panic() {
    let valid_bytes = encode_model(|_| ());
    let graph_end = valid_bytes.len() - 10;
    for length in (0..graph_end).step_by(7) {
        assert_input_error(Model::from_bytes(&valid_bytes[..length]), "not an ONNX model, or it is damaged");
    }
    let is_rejected = |&byte_index: &usize| {
        let mut corrupted_bytes = valid_bytes.clone();
        corrupted_bytes[byte_index] ^= 0x55;
        Model::from_bytes(corrupted_bytes).is_err()
    };
    assert!((0..500).chain(graph_end - 150..graph_end).filter(is_rejected).count() > 300);
}

#[test]
fn incompatible_dataset_is_rejected() {
    let (model, images) = (encode_model(|_| ()), Images::new(600, 0));
    let prune_with_labels = |mutate: fn(&mut [u8])| {
        let mut images = images.clone();
        mutate(&mut images.labels);
        prune_model(&model, &images.to_dataset(), Pruning::new(1.0))
    };
    assert_input_error(
        prune_with_labels(|labels| labels[7] = 4),
        "record 7 has the label 4, but the model's classes are 0 to 3",
    );
    assert_input_error(prune_with_labels(<[u8]>::sort), "shuffle the records");
    for validation_count in [0, 600] {
        assert_input_error(
            prune_model(&model, &images.to_dataset(), Pruning::new(1.0).validation(validation_count)),
            "of its 600 records",
        );
    }
    assert_input_error(prune_model(&model, &images.to_dataset(), Pruning::new(f64::NAN)), "0 to 100 points");
    assert_input_error(
        Dataset::new(images.to_normalized_pixels(), &[600, IMAGE_WIDTH], [0; 600]),
        "the shape [600, 6], and 21600 entries",
    );
    assert_input_error(Dataset::new([0.0, f32::NAN], &[2, 1], [0, 1]), "record 1 holds NaN");
}

#[test]
fn mismatched_channel_axis_is_rejected() {
    let model = encode_model(|graph| {
        graph.input = vec![create_value_info("images", &[None, Some(3), Some(2), Some(6)])]
    });
    let dataset = Dataset::new([0.0; 72], &[2, 2, 6, 3], [0, 1]).unwrap();
    assert_input_error(prune_model(&model, &dataset, Pruning::new(1.0)), "[3, 2, 6], not [2, 6, 3]");
}
