//! Data file parsing: the supported dialects and formats, and the invalid files that must be rejected.

use std::path::Path;

use baresim::Result;
use baresim::data::{Array, Matrix, Table};

use crate::support::{TempDirectory, resolve_repository_path};

const CANONICAL_CSV: &str = "region,age,income\nnorth,25,1800.5\nsouth,41,2600.25\nnorth,58,0.125\n";
const EXPECTED_VALUES: [f64; 6] = [25.0, 1800.5, 41.0, 2600.25, 58.0, 0.125];
const EXPECTED_REGIONS: [&str; 3] = ["north", "south", "north"];

fn with_temp_file<T>(file_name: &str, bytes: impl AsRef<[u8]>, read_file: impl FnOnce(&Path) -> T) -> T {
    read_file(&TempDirectory::with_files(&[]).write_file(file_name, bytes))
}

fn read_columns(table: &Table, columns: &[&str]) -> Result<Matrix> {
    let names: Vec<_> = columns.iter().map(|&name| name.to_owned()).collect();
    table.read_numbers((!names.is_empty()).then_some(&names))
}

fn read_matrix(file_name: &str, bytes: impl AsRef<[u8]>, columns: &[&str]) -> Result<Matrix> {
    with_temp_file(file_name, bytes, |path| read_columns(&Table::open(path, None)?, columns))
}

#[track_caller]
fn assert_rejected<T: std::fmt::Debug>(result: Result<T>, expected_substrings: &[&str]) {
    let error = result.expect_err(&format!("no refusal that mentions {expected_substrings:?}"));
    let message = error.to_string();
    assert!(
        error.is_invalid_input() && expected_substrings.iter().all(|substring| message.contains(substring)),
        "{message}"
    );
}

fn encode_utf16_with_bom(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    "\u{feff}".encode_utf16().chain(text.encode_utf16()).flat_map(to_bytes).collect()
}

#[test]
fn all_csv_dialects_parse_to_same_values() {
    let decimal_comma_csv = CANONICAL_CSV.replace(',', ";").replace('.', ",");
    let quote_fields = |text: &str, separator| -> String {
        text.lines().map(|line| format!("\"{}\"\n", line.replace(separator, "\",\""))).collect()
    };
    let dialects: [(&str, Vec<u8>); 26] = [
        ("clean", CANONICAL_CSV.into()),
        ("semicolons", CANONICAL_CSV.replace(',', ";").into()),
        ("tabs", CANONICAL_CSV.replace(',', "\t").into()),
        ("decimal commas", decimal_comma_csv.clone().into()),
        ("quoted decimal commas", quote_fields(&decimal_comma_csv, ";").into()),
        ("thousands points", decimal_comma_csv.replace("1800", "1.800").into()),
        ("thousands commas", CANONICAL_CSV.replace("1800.5", "\"1,800.5\"").into()),
        ("byte-order mark", format!("\u{feff}{CANONICAL_CSV}").into()),
        ("UTF-16 LE", encode_utf16_with_bom(&CANONICAL_CSV.replace(',', "\t"), u16::to_le_bytes)),
        ("UTF-16 BE", encode_utf16_with_bom(CANONICAL_CSV, u16::to_be_bytes)),
        ("CRLF", CANONICAL_CSV.replace('\n', "\r\n").into()),
        ("CR", CANONICAL_CSV.replace('\n', "\r").into()),
        ("no last line end", CANONICAL_CSV.trim_end().into()),
        ("quotes", quote_fields(CANONICAL_CSV, ",").into()),
        ("spaces", CANONICAL_CSV.replace(',', " , ").into()),
        ("spaces before quotes", quote_fields(CANONICAL_CSV, ",").replace(',', ", ").into()),
        ("letter case", CANONICAL_CSV.replace("region,age,income", "Region,AGE,Income").into()),
        ("empty rows", CANONICAL_CSV.replace('\n', "\n\n,,\n  \n").into()),
        ("title", format!("Survey, wave 2\n{CANONICAL_CSV}").into()),
        ("padded title", format!("income;;\n;;\n{decimal_comma_csv}").into()),
        ("comments", format!("# Exported 2024-01-05\n# Source: panel\n{CANONICAL_CSV}").into()),
        ("Excel's hint", format!("sep=;\n{decimal_comma_csv}").into()),
        ("separator after each row", CANONICAL_CSV.replace('\n', ",\n").into()),
        ("separator after the header", CANONICAL_CSV.replacen('\n', ",\n", 1).into()),
        (
            "row numbers",
            CANONICAL_CSV
                .lines()
                .zip(["", "0", "1", "2"])
                .map(|(line, row)| format!("{row},{line}\n"))
                .collect::<String>()
                .into(),
        ),
        (
            "a note of two lines",
            CANONICAL_CSV.replacen('\n', ",note\n", 1).replace("5\n", "5,\"a, \"\"b\"\"\nc\"\n").into(),
        ),
    ];
    for (dialect, bytes) in dialects {
        let table = with_temp_file("survey.csv", bytes, |path| Table::open(path, None)).expect(dialect);
        let matrix = read_columns(&table, &["age", "income"]).expect(dialect);
        assert_eq!((&matrix.values[..], &matrix.shape[..]), (&EXPECTED_VALUES[..], &[3, 2][..]), "{dialect}");
        assert_eq!(table.read_labels("region").expect(dialect), EXPECTED_REGIONS, "{dialect}");
    }
}

#[test]
fn empty_selection_reads_all_columns() {
    let matrices = [
        "a,b\n1.5,2\n3,4\n",
        "1.5,2\n3,4\n",
        "1,5;2\n3;4\n",
        "# a,b\n1.5,2\n3,4\n",
        "Results\n1.5,2\n3,4\n",
        "Results,,\n\n,a,b,\n,1.5,2,\n,3,4,\n",
        "base,2020\n1.5,2\n3,4\n",
    ];
    let vectors =
        ["x\n1.5\n2\n", "1.5\n2\n", "x\n1,5\n2\n", "x\n1,5\n2,0\n", "Losses, by day\n\nx\n1.5\n2\n"];
    let cases = [(&matrices[..], vec![1.5, 2.0, 3.0, 4.0], vec![2, 2]), (&vectors, vec![1.5, 2.0], vec![2])];
    for (texts, expected_values, expected_shape) in cases {
        for text in texts {
            let matrix = read_matrix("x.csv", text, &[]).expect(text);
            assert_eq!((&matrix.values, &matrix.shape), (&expected_values, &expected_shape), "{text}");
        }
    }
}

#[test]
fn invalid_csv_is_rejected_with_location_and_cause() {
    let cases: [(&str, &[&str], &[&str]); 22] = [
        ("", &["b"], &["empty"]),
        ("a,b\n", &["b"], &["no records"]),
        ("a,b\n1,2\n3,\n", &["b"], &["line 3", "`b`", "empty"]),
        ("a,b\r\n\r\n1,2\r\n\r\n3,NA\r\n", &["b"], &["line 5", "`b`", "`NA`"]),
        ("b\n\"\"\n1\n", &["b"], &["line 2", "`b`", "empty"]),
        ("a,b\n1,refused\n", &["b"], &["line 2", "`refused`"]),
        ("a,b\n1,2\n3,inf\n", &["b"], &["line 3", "finite"]),
        ("a,b\n1,2\n3\n4,5\n", &["a"], &["line 3", "`b` is missing"]),
        ("a,b,note\n1,2,\n3,4,5,\n6,7,\n", &["b"], &["line 3", "4 cells"]),
        ("a,b\n1,2,3\n4,5,6\n", &[], &["line 2", "3 cells"]),
        ("a,b,a\n1,2,3\n", &["b"], &["line 1", "`a` twice"]),
        ("Age,AGE\n1,2\n", &["age"], &["column 1 or column 2"]),
        ("a,b\n1,2\na,b\n3,4\n", &["b"], &["line 3", "header is repeated"]),
        ("age,income\n1,2\n", &["incmoe"], &["`incmoe`", "did you mean `income`"]),
        ("a;b\n1;1.800\n2;2.600\n", &["b"], &["line 2", "1.8 or 1800"]),
        ("a,b\n1,\"1,800\"\n", &["b"], &["line 2", "1800 or 1.8"]),
        ("a;b\n1;0,5\n2;0.5\n", &["b"], &["line 3", "decimal point", "line 2"]),
        ("a,note\n1,\"5 inch\n2,x\n3,\"6 inch\n4,y\n", &["a"], &["line 2", "quote"]),
        ("who,b\nx,2\ny,3\nTotal,5\n", &["b"], &["line 4", "total"]),
        ("1,NA\n2,3\n", &[], &["line 1", "`NA`"]),
        ("1,refused\n2,3\n", &[], &["line 1", "`refused`"]),
        (",a\n5,7\n3,8\n", &[], &["column 1", "no name"]),
    ];
    for (text, columns, expected_substrings) in cases {
        assert_rejected(read_matrix("x.csv", text, columns), &[expected_substrings, &["x.csv"]].concat());
    }
}

#[test]
fn labels_must_be_nonempty_utf8() {
    let read_labels =
        |bytes: &[u8]| with_temp_file("x.csv", bytes, |path| Table::open(path, None)?.read_labels("town"));
    assert_eq!(read_labels(b"Towns\n\ntown\n\"Bath, Avon\"\nYork\n").unwrap(), ["Bath, Avon", "York"]);
    assert_eq!(read_labels("town\nKo\u{308}ln\nKöln\n".as_bytes()).unwrap(), ["Köln", "Köln"]);
    assert_rejected(read_labels(b"town,a\nYork,1\n,2\n"), &["line 3", "empty"]);
    assert_rejected(read_labels(b"town,a\nYork,1\ntown,a\n"), &["line 3", "header"]);
    assert_rejected(read_labels(b"town,a\nK\xf6ln,1\n"), &["line 2", "UTF-8"]);
}

#[test]
fn workbook_parses_like_equivalent_csv() {
    let path = resolve_repository_path("tests/data/survey.xlsx");
    let survey = Table::open(&path, None).unwrap();
    assert_eq!(read_columns(&survey, &["age", "income"]).unwrap().values, EXPECTED_VALUES);
    assert_eq!(survey.read_labels("region").unwrap(), EXPECTED_REGIONS);
    assert_rejected(read_columns(&survey, &["day"]), &["no column `day`", "`sheet`", "`Faults`"]);

    let invalid_sheet = Table::open(&path, Some("faults")).unwrap();
    assert_rejected(read_columns(&invalid_sheet, &["day"]), &["sheet `Faults`", "row 2", "2024-02-01"]);
    assert_rejected(read_columns(&invalid_sheet, &["doubled"]), &["row 2", "formula"]);
    assert_rejected(read_columns(&invalid_sheet, &["gap"]), &["row 3", "empty"]);
    assert_rejected(read_columns(&invalid_sheet, &["error"]), &["row 3", "#REF!"]);
    assert_rejected(Table::open(&path, Some("Survy")), &["did you mean `Survey`"]);
    assert_rejected(read_matrix("x.xlsx", CANONICAL_CSV, &[]), &["x.xlsx", "workbook"]);
}

pub fn encode_npy(dtype: &str, fortran_order: &str, shape: &str, payload: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {dtype}, 'fortran_order': {fortran_order}, 'shape': {shape}, }}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), payload].concat()
}

#[test]
fn npy_dtypes_and_memory_orders_parse_identically() {
    let encodings = [
        ("'<f8'", "False", [1.0, 2.0, 3.0, 4.0, 5.0, 6.0].map(f64::to_le_bytes).concat()),
        ("'>f4'", "True", [1.0, 4.0, 2.0, 5.0, 3.0, 6.0].map(f32::to_be_bytes).concat()),
        ("'<f2'", "False", [0x3c00, 0x4000, 0x4200, 0x4400, 0x4500, 0x4600].map(u16::to_le_bytes).concat()),
        ("'<i8'", "True", [1, 4, 2, 5, 3, 6].map(i64::to_le_bytes).concat()),
        ("'>i2'", "False", [1, 2, 3, 4, 5, 6].map(i16::to_be_bytes).concat()),
        ("'|u1'", "False", vec![1, 2, 3, 4, 5, 6]),
    ];
    for (dtype, fortran_order, payload) in encodings {
        let matrix =
            read_matrix("x.npy", encode_npy(dtype, fortran_order, "(2, 3)", &payload), &[]).expect(dtype);
        assert_eq!(
            (matrix.values, matrix.shape),
            (vec![1.0, 2.0, 3.0, 4.0, 5.0, 6.0], vec![2, 3]),
            "{dtype}"
        );
    }
}

#[test]
fn three_dimensional_array_is_converted_to_row_major() {
    with_temp_file("x.npy", encode_npy("'|u1'", "True", "(2, 2, 2)", &[0, 4, 2, 6, 1, 5, 3, 7]), |path| {
        let array = Array::open(path).unwrap();
        assert!(array.is_u8());
        assert_eq!(array.to_f32().unwrap(), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0]);
        assert_rejected(Table::open(path, None).unwrap().read_numbers(None), &["two axes"]);
    });
}

#[test]
fn invalid_npy_is_rejected_with_cause() {
    let nan_payload = [1.0, f64::NAN, 3.0, 4.0].map(f64::to_le_bytes).concat();
    let cases = [
        (encode_npy("'<f8'", "False", "(900000000,)", &[0; 8]), "the file holds 8"),
        (encode_npy("'<f8'", "False", "(1000000001,)", &[]), "1000000000"),
        (encode_npy("'<f8'", "False", "(4294967296, 4294967296)", &[]), "limit"),
        (encode_npy("'<f8'", "False", "(0, 3)", &[]), "empty"),
        (encode_npy("'<c16'", "False", "(1,)", &[0; 16]), "not real numbers"),
        (encode_npy("'|O'", "False", "(1,)", &[0; 16]), "not real numbers"),
        (encode_npy("[('a', '<f8')]", "False", "(1,)", &[0; 8]), "fields"),
        (encode_npy("'<f8'", "True", "(2, 2)", &nan_payload), "[1, 0] is NaN"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{".to_vec(), "header"),
        (CANONICAL_CSV.into(), "not an .npy file"),
    ];
    for (bytes, expected_substring) in cases {
        assert_rejected(read_matrix("x.npy", bytes, &[]), &["x.npy", expected_substring]);
    }
}
