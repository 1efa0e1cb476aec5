//! Reads the `.npz` archives of `scipy.sparse.save_npz`, in the CSR, CSC, COO, BSR and DIA formats.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use baresim_core::{Error, Result};
use zip::ZipArchive;

use super::{Array, MAX_ENTRY_COUNT, SparseMatrix, build_input_error, build_read_error, npy, open_file};

struct Archive<'a> {
    path: &'a Path,
    members: ZipArchive<BufReader<File>>,
}

pub(super) fn read_matrix(path: &Path) -> Result<SparseMatrix> {
    let members = ZipArchive::new(BufReader::new(open_file(path)?.0)).map_err(|error| {
        build_input_error(path.display(), format!("cannot read it as an .npz archive: {error}"))
    })?;
    let mut archive = Archive { path, members };
    let format = archive.read_format_name()?;
    let shape = match archive.read_indices("shape")?[..] {
        [row_count, column_count] => [row_count, column_count],
        ref axes => {
            return Err(archive.build_error(format!("its shape is {axes:?}, but a matrix has two axes")));
        }
    };
    let mut matrix = SparseMatrix::new(shape).map_err(|cause| archive.build_error(cause))?;
    let mut add_entry = |row, column, value| {
        matrix.add_entry(row, column, value).map_err(|cause| build_input_error(path.display(), cause))
    };
    let (values, value_shape) = archive.read_array("data")?;
    let build_length_error =
        || build_input_error(path.display(), "the lengths of its arrays are inconsistent");
    match (format.as_str(), &value_shape[..]) {
        ("coo", [_]) => {
            let (rows, columns) = (archive.read_indices("row")?, archive.read_indices("col")?);
            if rows.len() != values.len() || columns.len() != values.len() {
                return Err(build_length_error());
            }
            (0..values.len()).try_for_each(|index| add_entry(rows[index], columns[index], values[index]))?;
        }
        ("csr" | "csc", [block_count]) | ("bsr", [block_count, _, _]) => {
            let (offsets, indices) = (archive.read_indices("indptr")?, archive.read_indices("indices")?);
            let [height, width] = [1, 2].map(|axis| value_shape.get(axis).copied().unwrap_or(1));
            if indices.len() != *block_count
                || !offsets.is_sorted()
                || (offsets.first(), offsets.last()) != (Some(&0), Some(block_count))
            {
                return Err(build_length_error());
            }
            let mut major_index = 0;
            for (value_index, &value) in values.iter().enumerate() {
                let block_index = value_index / (height * width);
                while offsets[major_index + 1] <= block_index {
                    major_index += 1;
                }
                let major = major_index * height + value_index / width % height;
                let minor = indices[block_index] * width + value_index % width;
                if format == "csc" {
                    add_entry(minor, major, value)
                } else {
                    add_entry(major, minor, value)
                }?;
            }
        }
        ("dia", &[diagonal_count, length]) => {
            let (offsets, _) = archive.read_array("offsets")?;
            if offsets.len() != diagonal_count {
                return Err(build_length_error());
            }
            for (value_index, &value) in values.iter().enumerate() {
                let column = value_index % length;
                let row = column as f64 - offsets[value_index / length];
                if column < shape[1] && (0.0..shape[0] as f64).contains(&row) {
                    add_entry(row as usize, column, value)?;
                }
            }
        }
        _ => return Err(archive.build_error("its sparse format is not supported; save `matrix.tocsr()`")),
    }
    Ok(matrix)
}

impl Archive<'_> {
    fn build_error(&self, cause: impl std::fmt::Display) -> Error {
        build_input_error(self.path.display(), cause)
    }

    fn read_member(&mut self, name: &str) -> Result<Vec<u8>> {
        let path = self.path;
        let member = self.members.by_name(&format!("{name}.npy")).map_err(|error| {
            let cause = format!(
                "cannot read its array `{name}` ({error}); write a sparse matrix with `scipy.sparse.save_npz`, or \
                 a dense array with `numpy.save`"
            );
            build_input_error(path.display(), cause)
        })?;
        let mut bytes = Vec::new();
        let max_byte_count = MAX_ENTRY_COUNT as u64 * size_of::<f64>() as u64;
        member.take(max_byte_count).read_to_end(&mut bytes).map_err(|error| build_read_error(path, error))?;
        Ok(bytes)
    }

    /// Reads the `format` member, which is a scalar string of bytes or of UTF-32.
    fn read_format_name(&mut self) -> Result<String> {
        let bytes = self.read_member("format")?;
        let (_, data_offset) = npy::read_header(&bytes[..]).map_err(|cause| self.build_error(cause))?;
        Ok(bytes[data_offset as usize..]
            .iter()
            .filter(|&&byte| byte != 0)
            .map(|&byte| char::from(byte))
            .collect())
    }

    /// Returns the entries and the shape of the array `name`.
    fn read_array(&mut self, name: &str) -> Result<(Vec<f64>, Vec<usize>)> {
        Array::decode_bytes(&self.path.join(name), &self.read_member(name)?)
    }

    fn read_indices(&mut self, name: &str) -> Result<Vec<usize>> {
        let (values, _) = self.read_array(name)?;
        let to_index =
            |value: f64| match value.fract() == 0.0 && (0.0..=MAX_ENTRY_COUNT as f64).contains(&value) {
                true => Ok(value as usize),
                false => {
                    Err(self.build_error(format!("its array `{name}` holds {value}, which is not an index")))
                }
            };
        values.into_iter().map(to_index).collect()
    }
}
