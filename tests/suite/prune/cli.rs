//! End-to-end tests of the `baresim prune` command.

use std::fs;
use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use rten_onnx::onnx::{DataLocation, StringStringEntryProto};

use super::fixture::{IMAGE_WIDTH, Images, WEIGHT_COUNT, encode_idx, encode_model, get_initializer_mut};
use crate::data_files::encode_npy;
use crate::support::{CommandOutput, TempDirectory};

const RECORD_COUNT: usize = 1200;

fn compress_gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// Creates a temporary directory with `model.onnx` and the IDX files `images` and `labels`.
fn create_input_directory() -> (TempDirectory, Images) {
    let (directory, images) = (TempDirectory::with_files(&[]), Images::new(RECORD_COUNT, 0));
    directory.write_file("model.onnx", encode_model(|_| ()));
    directory.write_file("images", encode_idx(&[RECORD_COUNT, IMAGE_WIDTH, IMAGE_WIDTH], &images.pixels));
    directory.write_file("labels", encode_idx(&[RECORD_COUNT], &images.labels));
    (directory, images)
}

fn run_prune_command(
    directory: &TempDirectory,
    [model, images, labels]: [&str; 3],
    extra_arguments: &str,
) -> CommandOutput {
    let files = format!("{model} --images {images} --labels {labels}");
    directory.run_command(&format!("prune {files} --max-loss 10 --effort 0.02 --threads 1 {extra_arguments}"))
}

/// Writes `split.onnx`, whose second layer's weights are external data at offset 3 of `location`.
fn write_external_data_model(directory: &TempDirectory, location: &str) {
    let model = encode_model(|graph| {
        let weights = get_initializer_mut(graph, "w1");
        let bytes = weights.float_data.drain(..).flat_map(f32::to_le_bytes);
        directory.write_file("weights.data", [0; 3].into_iter().chain(bytes).collect::<Vec<u8>>());
        let create_entry = |(key, value): (&str, &str)| StringStringEntryProto {
            key: Some(key.into()),
            value: Some(value.into()),
        };
        weights.external_data = [("location", location), ("offset", "3")].map(create_entry).into();
        weights.data_location = Some(DataLocation::EXTERNAL);
    });
    directory.write_file("split.onnx", model);
}

#[test]
fn prune_writes_model_table_and_report() {
    let (directory, images) = create_input_directory();
    let files = ["model.onnx", "images", "labels"];
    let result =
        run_prune_command(&directory, files, "--output pruned.onnx --validation 300 --json").expect_json(0);
    assert_eq!((&result["status"], &result["weights"]), (&"solved".into(), &WEIGHT_COUNT.into()));
    for (file, key) in [("model.onnx", "accuracy_before"), ("pruned.onnx", "accuracy_after")] {
        assert_eq!(
            result[key],
            images.measure_accuracy(&fs::read(directory.resolve_path(file)).unwrap(), RECORD_COUNT - 300)
        );
    }
    assert!(result["l1_before"].as_f64() > Some(0.0) && result["l1_after"].as_f64() > Some(0.0));
    let is_output_round = |round: &serde_json::Value| {
        round["kept"] == result["kept"] && round["accuracy"] == result["accuracy_after"]
    };
    assert!(result["path"].as_array().unwrap().iter().any(is_output_round));

    let output =
        run_prune_command(&directory, files, "--output pruned.onnx --validation 300 --report page.html");
    let expected_summary = format!("pruned.onnx keeps {} of {WEIGHT_COUNT} dense weights", result["kept"]);
    for text in [output.expect_stdout(0), &directory.read_file("page.html")] {
        assert!(
            [&expected_summary, "L1 norm", "met, written"]
                .iter()
                .all(|expected_text| text.contains(expected_text)),
            "{text}"
        );
    }
    assert!(directory.read_file("page.html").contains("<svg"));
    assert_eq!(fs::read(directory.resolve_path("model.onnx")).unwrap(), encode_model(|_| ()));
}

#[test]
fn output_is_independent_of_input_format() {
    let (directory, images) = create_input_directory();
    let f32_bytes: Vec<u8> = images.to_normalized_pixels().into_iter().flat_map(f32::to_le_bytes).collect();
    let i64_bytes: Vec<u8> = images.labels.iter().flat_map(|&label| i64::from(label).to_le_bytes()).collect();
    directory.write_file(
        "images.gz",
        compress_gzip(&encode_idx(&[RECORD_COUNT, IMAGE_WIDTH, IMAGE_WIDTH], &images.pixels)),
    );
    directory.write_file("bytes.npy", encode_npy("'|u1'", "False", "(1200, 36)", &images.pixels));
    directory.write_file("floats.npy", encode_npy("'<f4'", "False", "(1200, 6, 6, 1)", &f32_bytes));
    directory.write_file("labels.npy", encode_npy("'<i8'", "False", "(1200, 1)", &i64_bytes));
    write_external_data_model(&directory, "weights.data");
    let prune_to_bytes = |files| {
        run_prune_command(&directory, files, "--output pruned.onnx").expect_stdout(0);
        fs::read(directory.resolve_path("pruned.onnx")).unwrap()
    };
    let expected = prune_to_bytes(["model.onnx", "images.gz", "labels"]);
    assert!(prune_to_bytes(["model.onnx", "bytes.npy", "labels.npy"]) == expected);
    assert!(prune_to_bytes(["split.onnx", "floats.npy", "labels"]) == expected);
}

#[test]
fn invalid_input_files_are_reported_and_no_output_is_written() {
    let (directory, images) = create_input_directory();
    let valid_bytes = compress_gzip(&encode_idx(&[RECORD_COUNT, IMAGE_WIDTH, IMAGE_WIDTH], &images.pixels));
    let mut corrupted_bytes = valid_bytes.clone();
    corrupted_bytes[valid_bytes.len() - 6] ^= 1;
    directory.write_file("cut.gz", &valid_bytes[..valid_bytes.len() / 2]);
    directory.write_file("altered.gz", corrupted_bytes);
    directory.write_file("short", encode_idx(&[RECORD_COUNT, IMAGE_WIDTH, IMAGE_WIDTH], &images.pixels[1..]));
    directory.write_file("huge", encode_idx(&[1 << 30, 1 << 30, 1 << 30], &[]));
    directory.write_file("fewer", encode_idx(&[RECORD_COUNT - 1], &images.labels[1..]));
    directory.write_file("text.csv", "1,2,3\n");
    directory.write_file("negative.npy", encode_npy("'|i1'", "False", "(2,)", &[0, 255]));
    write_external_data_model(&directory, "../weights.data");
    for (files, expected_message) in [
        (["images", "images", "labels"], "images: this is not an ONNX model"),
        (["absent.onnx", "images", "labels"], "absent.onnx: cannot read"),
        (["split.onnx", "images", "labels"], "outside the model's directory"),
        (["model.onnx", "cut.gz", "labels"], "cut.gz: the file is cut short"),
        (["model.onnx", "altered.gz", "labels"], "altered.gz: the file is damaged"),
        (["model.onnx", "short", "labels"], "takes 43200 bytes, but the file holds 43199"),
        (["model.onnx", "huge", "labels"], "past the limit"),
        (["model.onnx", "text.csv", "labels"], "text.csv: this is not an IDX file"),
        (["model.onnx", "images", "fewer"], "images holds 1200 records, but fewer holds 1199 labels"),
        (["model.onnx", "labels", "images"], "labels are one class number for each record"),
        (["model.onnx", "images", "negative.npy"], "record 1 has the label -1"),
    ] {
        run_prune_command(&directory, files, "--output pruned.onnx").assert_fails(2, &[expected_message]);
    }
    run_prune_command(&directory, ["model.onnx", "images", "labels"], "--output ./model.onnx")
        .assert_fails(2, &["it is the input"]);
    assert!(!directory.resolve_path("pruned.onnx").exists());
}
