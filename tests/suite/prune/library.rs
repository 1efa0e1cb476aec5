//! Tests of the pruning API: the result has the same graph and fewer nonzero weights, and loses at most
//! `max_loss`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use baresim::prune::{Method, Model, Pruned, Pruning, RoundKind};
use baresim::{Options, Status};
use rten_onnx::onnx::{GraphProto, ModelProto, TensorProto};

use super::fixture::{
    IMAGE_WIDTH, Images, WEIGHT_COUNT, create_value_info, encode_model, get_initializer_mut,
};

const RECORD_COUNT: usize = 3000;
const VALIDATION_START_INDEX: usize = 2500;

fn create_options() -> Options {
    Options::default().effort(0.05).threads(1)
}

fn prune_model(model: &[u8], pruning: Pruning, options: &Options) -> Pruned {
    pruning
        .run(&Model::from_bytes(model).unwrap(), &Images::new(RECORD_COUNT, 0).to_dataset(), options)
        .unwrap()
}

fn parse_graph(model: &[u8]) -> GraphProto {
    ModelProto::parse_buf(model).unwrap().graph.unwrap()
}

/// Returns the nonzero dense weights of the encoded `model`.
fn read_nonzero_weights(model: &[u8]) -> Vec<f32> {
    let matrices = parse_graph(model).initializer.into_iter().filter(|tensor| tensor.dims.len() == 2);
    let bytes: Vec<u8> = matrices.flat_map(|tensor| tensor.raw_data.unwrap().take()).collect();
    bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes).filter(|&weight| weight != 0.0).collect()
}

/// Checks the reported metrics of `pruned` against its ONNX file, evaluated by an independent runtime.
#[track_caller]
fn assert_metrics_match_model(pruned: &Pruned, max_loss: f64) {
    let (before, after) = (pruned.before(), pruned.after());
    assert_eq!(read_nonzero_weights(pruned.onnx()).len(), after.nonzero_count);
    assert_eq!(
        Images::new(RECORD_COUNT, 0).measure_accuracy(pruned.onnx(), VALIDATION_START_INDEX),
        after.accuracy
    );
    assert!(after.is_feasible && before.accuracy - after.accuracy <= max_loss);
    assert!(
        pruned.history().iter().all(|round| !round.is_feasible || round.nonzero_count >= after.nonzero_count)
    );
}

#[test]
fn pruning_removes_most_weights_and_preserves_held_out_accuracy() {
    let (original, held_out_images) = (encode_model(|_| ()), Images::new(5000, 1));
    let pruned = prune_model(&original, Pruning::new(3.0), &create_options());
    assert_metrics_match_model(&pruned, 3.0);
    assert_eq!(
        (pruned.status(), pruned.before().nonzero_count, pruned.after().kind),
        (Status::Solved, WEIGHT_COUNT, RoundKind::Refit)
    );
    assert_eq!(
        pruned.before().accuracy,
        Images::new(RECORD_COUNT, 0).measure_accuracy(&original, VALIDATION_START_INDEX)
    );
    assert!(pruned.after().nonzero_count < WEIGHT_COUNT / 8, "{:?}", pruned.after());
    assert!(
        held_out_images.measure_accuracy(&original, 0) - held_out_images.measure_accuracy(pruned.onnx(), 0)
            < 4.0
    );
}

#[test]
fn pruning_modifies_only_dense_weights() {
    // Field 6 of `ModelProto` is `doc_string`, which the parser skips.
    let doc_string_field = b"\x32\x07trained";
    let original = [encode_model(|_| ()), doc_string_field.to_vec()].concat();
    let pruned = prune_model(&original, Pruning::new(20.0), &create_options());
    assert!(pruned.onnx().ends_with(doc_string_field));
    let (original_graph, pruned_graph) = (parse_graph(&original), parse_graph(pruned.onnx()));
    let format_structure = |graph: &GraphProto| {
        let get_named_shape = |tensor: &TensorProto| (tensor.name.clone(), tensor.dims.clone());
        let shapes: Vec<_> = graph.initializer.iter().map(get_named_shape).collect();
        format!("{:?}", (&graph.node, &graph.input, &graph.output, shapes, &graph.initializer[0].float_data))
    };
    assert_eq!(format_structure(&original_graph), format_structure(&pruned_graph));
}

#[test]
fn result_depends_on_seed_but_not_thread_count_or_batch_size() {
    let prune_to_weights = |model: &[u8], options: Options| {
        read_nonzero_weights(prune_model(model, Pruning::new(10.0), &options).onnx())
    };
    let baseline_weights = prune_to_weights(&encode_model(|_| ()), create_options());
    let fixed_batch_model = encode_model(|graph| {
        graph.input = vec![create_value_info("images", &[Some(5), Some(1), None, Some(IMAGE_WIDTH)])]
    });
    assert_eq!(baseline_weights, prune_to_weights(&fixed_batch_model, create_options().threads(3)));
    assert_ne!(baseline_weights, prune_to_weights(&encode_model(|_| ()), create_options().seed(1)));
}

#[test]
fn pruning_is_robust_to_logit_scale() {
    for scale in [1e-3, 1e3] {
        let scaled_model = encode_model(|graph| {
            for name in ["w2", "b2"] {
                get_initializer_mut(graph, name).float_data.iter_mut().for_each(|weight| *weight *= scale);
            }
        });
        let pruned = prune_model(&scaled_model, Pruning::new(3.0), &create_options());
        assert!(pruned.after().nonzero_count < WEIGHT_COUNT / 8, "{scale}: {:?}", pruned.after());
    }
}

#[test]
fn single_layer_and_bias_free_models_are_pruned() {
    let without_biases = encode_model(|graph| {
        graph.node[7].input.pop();
        graph.node[6].input = vec!["products1".into()];
        graph.node.remove(5);
    });
    let one_layer = encode_model(|graph| {
        graph.node.drain(3..8);
        graph.node[3].input = vec!["sums0".into()];
        graph.initializer.truncate(3);
        for (name, element_count) in [("w0", 4 * IMAGE_WIDTH * IMAGE_WIDTH), ("b0", 4)] {
            get_initializer_mut(graph, name).float_data.truncate(element_count);
            get_initializer_mut(graph, name).dims[0] = 4;
        }
    });
    for model in [without_biases, one_layer] {
        let pruned = prune_model(&model, Pruning::new(5.0), &create_options());
        assert_metrics_match_model(&pruned, 5.0);
        assert!(pruned.after().nonzero_count < 80, "{:?}", pruned.after());
    }
}

#[test]
fn max_loss_accepts_0_and_100() {
    let [zero_loss_result, full_loss_result] = [0.0, 100.0]
        .map(|max_loss| prune_model(&encode_model(|_| ()), Pruning::new(max_loss), &create_options()));
    assert_metrics_match_model(&zero_loss_result, 0.0);
    assert!(zero_loss_result.after().nonzero_count < WEIGHT_COUNT);
    assert_metrics_match_model(&full_loss_result, 100.0);
    assert_eq!(full_loss_result.after().nonzero_count, 0);
}

#[test]
fn validation_labels_do_not_affect_training() {
    let (model, mut images) =
        (Model::from_bytes(encode_model(|_| ())).unwrap(), Images::new(RECORD_COUNT, 0));
    let run_first_round = |images: &Images| {
        Pruning::new(1.0)
            .validation(700)
            .run(&model, &images.to_dataset(), &create_options())
            .unwrap()
            .history()[1]
    };
    let baseline_round = run_first_round(&images);
    images.labels[RECORD_COUNT - 350..].reverse();
    let permuted_round = run_first_round(&images);
    assert_eq!(
        (baseline_round.nonzero_count, baseline_round.l1_norm),
        (permuted_round.nonzero_count, permuted_round.l1_norm)
    );
    assert!(baseline_round.accuracy > 85.0 && permuted_round.accuracy < 70.0);
}

#[test]
fn cancellation_returns_best_network_so_far() {
    for (cancel_threshold, has_pruned) in [(f64::INFINITY, false), (WEIGHT_COUNT as f64, true)] {
        let cancel_flag = Arc::new(AtomicBool::new(false));
        let options = create_options().cancel(cancel_flag.clone()).progress(move |progress| {
            cancel_flag.fetch_or(progress.best.unwrap_or(f64::MAX) < cancel_threshold, Ordering::Relaxed);
        });
        let pruned = prune_model(&encode_model(|_| ()), Pruning::new(10.0), &options);
        assert_metrics_match_model(&pruned, 10.0);
        assert_eq!(
            (pruned.status(), pruned.history().len()),
            (Status::Interrupted, 1 + usize::from(has_pruned))
        );
        assert_eq!(pruned.after().nonzero_count < WEIGHT_COUNT, has_pruned);
    }
}

#[test]
fn l1_method_reduces_norm_and_removes_weights() {
    let pruned = prune_model(
        &encode_model(|_| ()),
        Pruning::new(10.0).method(Method::L1),
        &create_options().effort(0.5),
    );
    assert_metrics_match_model(&pruned, 10.0);
    assert!(
        pruned
            .history()
            .array_windows()
            .all(|[previous, current]| current.kind == RoundKind::L1 && current.l1_norm <= previous.l1_norm)
    );
    assert!(pruned.after().l1_norm < 0.99 * pruned.before().l1_norm);
    assert!(pruned.after().nonzero_count < WEIGHT_COUNT * 9 / 10);
}
