//! Files as common libraries write them, and ambiguous files: each gives the right values, or an error that
//! names the option which settles it.

use std::fmt::Debug;
use std::path::{Path, PathBuf};

use baresim_core::Result;
use baresim_data::{ColumnValues, DecimalMark, ReadOptions, SparseMatrix, Table};

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn open_fixture(name: &str) -> Result<Table> {
    Table::open(&get_fixture_path(name), None)
}

fn with_temp_file<T>(name: &str, text: &str, read_file: impl FnOnce(&Path) -> T) -> T {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join(name), text).unwrap();
    read_file(&directory.path().join(name))
}

fn open_text(text: &str, options: &ReadOptions) -> Result<Table> {
    with_temp_file("x.csv", text, |path| Table::open_with(path, options))
}

/// Reads the space-separated `columns`, or all columns if there are none.
fn read_values(table: Result<Table>, columns: &str) -> Result<Vec<f64>> {
    let names: Vec<_> = columns.split_whitespace().map(str::to_owned).collect();
    Ok(table?.read_numbers((!names.is_empty()).then_some(&names))?.values)
}

#[track_caller]
fn assert_rejected(result: Result<impl Debug>, expected_substring: &str) {
    let error = result.expect_err(expected_substring);
    assert!(error.is_invalid_input() && error.to_string().contains(expected_substring), "{error}");
}

#[test]
fn pandas_frame_reads_identically_from_every_writer() {
    for name in ["pandas.csv", "pandas_openpyxl.xlsx", "pandas_xlsxwriter.xlsx"] {
        assert_eq!(read_values(open_fixture(name), "rate").unwrap(), [4.125, 4.375, 5.0], "{name}");
        let table = open_fixture(name).unwrap();
        let flags = table.read_numbers(Some(&["is_owner".to_owned()])).unwrap();
        assert_eq!((flags.values, flags.is_boolean), (vec![1.0, 0.0, 1.0], true), "{name}");
        assert_eq!(table.read_labels_with_gaps("note").unwrap()[1..], [None, Some("ok".to_owned())]);
        assert_rejected(table.read_labels("note"), "`missing = \"level\"`");
        assert_rejected(table.read_labels("country"), "`na = []`");
        let options = ReadOptions { missing_markers: Some(Vec::new()), ..ReadOptions::default() };
        let countries = Table::open_with(&get_fixture_path(name), &options).unwrap().read_labels("country");
        assert_eq!(countries.unwrap(), ["NA", "ZA", "NA"]);
    }
}

#[test]
fn column_types_are_inferred_with_gaps() {
    let table = open_fixture("pandas.csv").unwrap();
    let columns = table.read_columns(Some(&["note".to_owned(), "income".to_owned()])).unwrap();
    assert!(matches!(&columns[0].values, ColumnValues::Labels(labels) if labels[1].is_none()));
    assert!(matches!(&columns[1].values, ColumnValues::Numbers(x) if x[1].is_nan() && x[2] == 2.5));
    let notes = open_fixture("pandas_one_column.csv").unwrap().read_labels_with_gaps("note").unwrap();
    assert_eq!(Vec::from_iter(notes.iter().map(Option::is_some)), [true, false, true]);
}

#[test]
fn missing_markers_are_labels_beside_empty_cells() {
    let read_labels =
        |text| open_text(text, &ReadOptions::default()).unwrap().read_labels_with_gaps("g").unwrap();
    assert_eq!(read_labels("g,x\nNA,1\n,2\n"), [Some("NA".to_owned()), None]);
    assert_eq!(read_labels("g,x\nNA,1\nZA,2\n"), [None, Some("ZA".to_owned())]);
    assert_eq!(read_labels("g\n\"\"\nZA\n"), [None, Some("ZA".to_owned())]);
}

#[test]
fn pandas_default_header_and_margins_are_not_records() {
    let with_header = ReadOptions { header: Some(true), ..ReadOptions::default() };
    let matrix = vec![10.5, 20.0, 11.5, 21.0];
    for (name, expected) in [
        ("pandas_unnamed.csv", &matrix),
        ("pandas_unnamed_no_index.csv", &matrix),
        ("pandas_unnamed.xlsx", &matrix),
        ("pandas_series.csv", &vec![10.5, 11.5]),
    ] {
        assert_rejected(read_values(open_fixture(name), ""), "`header = true`");
        assert_eq!(
            &read_values(Table::open_with(&get_fixture_path(name), &with_header), "").unwrap(),
            expected
        );
    }
    assert_rejected(read_values(open_fixture("pandas_margins.csv"), "rate"), "total");
    let table = open_text("id,g\n1,a\n2,\nTotal,\n", &ReadOptions::default()).unwrap();
    assert_rejected(table.read_labels_with_gaps("g"), "line 4: this row is the total");
}

#[test]
fn numpy_text_files_are_split_at_spaces() {
    for name in ["numpy.txt", "numpy_header.txt"] {
        assert_eq!(read_values(open_fixture(name), "").unwrap(), [10.5, 20.0, 11.5, 21.0]);
    }
    assert_eq!(read_values(open_fixture("numpy_header.txt"), "a").unwrap(), [10.5, 11.5]);
    assert_rejected(open_fixture("numpy_integers.txt"), "`separator = \" \"`");
    let options = ReadOptions { separator: Some(b' '), ..ReadOptions::default() };
    let table = Table::open_with(&get_fixture_path("numpy_integers.txt"), &options);
    assert_eq!(read_values(table, "").unwrap(), [25.0, 170.0, 31.0, 182.0]);
    assert!(open_fixture("numpy_mask.npy").unwrap().read_numbers(None).unwrap().is_boolean);
}

#[test]
fn uncomputed_formulas_and_error_values_are_rejected() {
    for name in ["openpyxl_formulas.xlsx", "xlsxwriter_formulas.xlsx"] {
        let table = open_fixture(name).unwrap();
        assert_eq!(read_values(open_fixture(name), "x").unwrap(), [1.0, 2.0]);
        assert_rejected(read_values(open_fixture(name), "doubled"), "no computed value");
        assert_rejected(table.read_labels_with_gaps("doubled"), "no computed value");
        assert_rejected(table.read_labels_with_gaps("label"), "`#REF!`");
    }
}

#[test]
fn unambiguous_text_needs_no_options() {
    let cases: [(&str, &str, &[f64]); 16] = [
        ("rate,answers\n4.125,\"1,3\"\n5,2\n", "rate", &[4.125, 5.0]),
        ("a;b\nx;4,125\ny;5\n", "b", &[4.125, 5.0]),
        ("a;b\n0,5;1.800\n", "a b", &[0.5, 1800.0]),
        ("a\tb\n1\t4.125\n", "b", &[4.125]),
        ("\"a\"\t\"b\"\n\"1\"\t1.5\t2\n\"2\"\t2.5\t3\n", "", &[1.5, 2.0, 2.5, 3.0]),
        ("\"a\" \"b\"\n\"x y\" 1.5 \"no\"\n\"z\" 2.5 \"yes\"\n", "a", &[1.5, 2.5]),
        ("\"x\"\n\"1\" 1.5\n\"2\" 2.5\n", "", &[1.5, 2.5]),
        ("a\tb\n1\t1.5\t2\n2\t2.5\t3\n", "b", &[2.0, 3.0]),
        ("\"\",\"a\"\n\"1\",7\n\"2\",8\n", "", &[7.0, 8.0]),
        ("  1.5   2\n 13.5  14\n", "", &[1.5, 2.0, 13.5, 14.0]),
        ("# Run 3 of the model, final\n1.5 2\n3 4\n", "", &[1.5, 2.0, 3.0, 4.0]),
        ("income\n25 170\n31 182\n", "", &[25170.0, 31182.0]),
        ("TRUE\nFALSE\n", "", &[1.0, 0.0]),
        ("0\n2\n5\n", "", &[0.0, 2.0, 5.0]),
        ("1,2,3\n4,5,6\n", "", &[1.0, 2.0, 3.0, 4.0, 5.0, 6.0]),
        ("g,x\nAll,1\nSome,2\nAll,4\n", "x", &[1.0, 2.0, 4.0]),
    ];
    for (text, columns, expected) in cases {
        assert_eq!(
            read_values(open_text(text, &ReadOptions::default()), columns).expect(text),
            expected,
            "{text}"
        );
    }
}

#[test]
fn ambiguous_decimal_mark_is_settled_by_option() {
    let cases: [(&str, &str, &[f64], &[f64]); 6] = [
        ("a;b\n1.1;1.800\n1.2;950\n", "b", &[1.8, 950.0], &[1800.0, 950.0]),
        ("a;b\n1,3;4.125\n", "b", &[4.125], &[4125.0]),
        ("a\tb\n1,3\t4.125\n", "b", &[4.125], &[4125.0]),
        ("b\n1.800\n950\n", "b", &[1.8, 950.0], &[1800.0, 950.0]),
        ("a,b\n0.5,\"1,800\"\n", "b", &[1800.0], &[1.8]),
        ("1,5\n2,25\n", "", &[1.0, 5.0, 2.0, 25.0], &[1.5, 2.25]),
    ];
    for (text, columns, point_values, comma_values) in cases {
        assert_rejected(read_values(open_text(text, &ReadOptions::default()), columns), "`decimal = \",\"`");
        for (mark, expected) in [(DecimalMark::Point, point_values), (DecimalMark::Comma, comma_values)] {
            let options = ReadOptions { decimal: Some(mark), ..ReadOptions::default() };
            assert_eq!(read_values(open_text(text, &options), columns).unwrap(), expected, "{text}");
        }
    }
}

#[test]
fn numeric_first_row_is_settled_by_option() {
    for text in ["2020,2021,2022\n5,6,7\n", "0;1;2\n5;6;7\n"] {
        let count_values = |header| {
            read_values(open_text(text, &ReadOptions { header, ..ReadOptions::default() }), "")
                .map(|x| x.len())
        };
        assert_rejected(count_values(None), "`header = false`");
        assert_eq!([true, false].map(|header| count_values(Some(header)).unwrap()), [3, 6]);
    }
}

#[test]
fn every_sparse_format_gives_the_same_matrix() {
    let names = ["csr.npz", "csc.npz", "coo.npz", "dia.npz", "bsr.npz", "coordinate.mtx", "array.mtx"];
    for name in names {
        let matrix = SparseMatrix::open(&get_fixture_path(&format!("scipy_{name}"))).expect(name);
        assert_eq!((matrix.shape(), matrix.values().len()), ([2, 4], 3), "{name}");
        assert_eq!(matrix.to_dense(), [1.0, 0.0, 0.0, 2.0, 0.0, 3.0, 0.0, 0.0], "{name}");
    }
    assert_rejected(SparseMatrix::open(&get_fixture_path("numpy_dense.npz")), "save_npz");
}

#[test]
fn matrix_market_symmetry_and_errors() {
    let read_dense = |text: &str| {
        with_temp_file("a.mtx", &format!("%%MatrixMarket matrix {text}"), SparseMatrix::open)
            .map(|a| a.to_dense())
    };
    assert_eq!(read_dense("coordinate pattern symmetric\n2 2 2\n1 1\n2 1\n").unwrap(), [1.0, 1.0, 1.0, 0.0]);
    assert_eq!(read_dense("array real symmetric\n2 2\n1\n2\n3\n").unwrap(), [1.0, 2.0, 2.0, 3.0]);
    assert_eq!(read_dense("array real skew-symmetric\n2 2\n5\n").unwrap(), [0.0, -5.0, 5.0, 0.0]);
    assert_rejected(read_dense("coordinate real general\n2 2 1\n% note\n0 1 5\n"), "line 4: the index 0");
    assert_rejected(read_dense("coordinate real general\n2 2 2\n1 1 5\n"), "after 1 of its 2");
    assert_rejected(read_dense("coordinate real general\n2 2 1\n1 1 nan\n"), "finite");
    assert_rejected(read_dense("coordinate complex general\n2 2 0\n"), "real matrix");
}
