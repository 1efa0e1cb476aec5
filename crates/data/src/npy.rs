//! Reads NumPy `.npy` arrays in row-major or column-major order, of either endianness and any real scalar
//! dtype.

use std::io::{Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use baresim_core::{Error, Result};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar};

use super::{MAX_ENTRY_COUNT, Matrix, build_input_error, build_read_error, open_file, reserve_capacity};

/// The maximum header length in bytes. NumPy has the same limit.
const MAX_HEADER_BYTES: usize = 10_000;

/// The number of entries decoded per batch, small enough to fit in the CPU cache.
const BATCH_SIZE: usize = 8192;

/// Decodes little-endian bytes and appends the values to the vector.
type Decoder = fn(&[u8], &mut Vec<f64>);

/// An `.npy` file with any number of axes. `open` reads only the header.
#[derive(Debug)]
pub struct Array {
    path: PathBuf,
    shape: Vec<usize>,
    type_char: TypeChar,
    entry_bytes: usize,
    decode: Decoder,
    is_big_endian: bool,
    is_column_major: bool,
    data_offset: u64,
}

impl Array {
    /// Reads the header, and checks that the file length matches the declared shape and dtype.
    pub fn open(path: &Path) -> Result<Self> {
        let (file, length) = open_file(path)?;
        let array = Self::from_reader(path, file, length)?;
        if array.shape.contains(&0) {
            let cause = format!("the array is empty: its shape is {:?}", array.shape);
            return Err(build_input_error(path.display(), cause));
        }
        Ok(array)
    }

    /// Returns the entries and the shape of the `.npy` file in `bytes`, which may have no entries.
    /// `path` names it in errors.
    pub(super) fn decode_bytes(path: &Path, bytes: &[u8]) -> Result<(Vec<f64>, Vec<usize>)> {
        let array = Self::from_reader(path, bytes, bytes.len() as u64)?;
        Ok((array.read_entries(&bytes[array.data_offset as usize..], |value| value)?, array.shape))
    }

    fn from_reader(path: &Path, file: impl Read, length: u64) -> Result<Self> {
        let to_input_error = |cause: String| build_input_error(path.display(), cause);
        let (header, data_offset) = read_header(file).map_err(to_input_error)?;
        let build_dtype_error =
            || to_input_error(format!("it holds {}, not real numbers", header.dtype().descr()));
        let DType::Plain(entry_type) = header.dtype() else { return Err(build_dtype_error()) };
        let (type_char, entry_bytes) = (entry_type.type_char(), entry_type.size_field());
        let decode = select_decoder(type_char, entry_bytes).ok_or_else(build_dtype_error)?;
        let (expected_bytes, actual_bytes) =
            (header.len().saturating_mul(entry_bytes), length.saturating_sub(data_offset));
        if header.len() > MAX_ENTRY_COUNT as u64 {
            let entry_count = header.len();
            return Err(to_input_error(format!(
                "its header declares {entry_count} entries, past the limit of {MAX_ENTRY_COUNT}"
            )));
        }
        if expected_bytes != actual_bytes {
            let shape = header.shape();
            return Err(to_input_error(format!(
                "its shape {shape:?} takes {expected_bytes} bytes, but the file holds {actual_bytes}"
            )));
        }
        Ok(Self {
            path: path.to_owned(),
            shape: header.shape().iter().map(|&length| length as usize).collect(),
            type_char,
            entry_bytes: entry_bytes as usize,
            decode,
            is_big_endian: entry_type.endianness() == Endianness::Big,
            is_column_major: header.order() == Order::Fortran,
            data_offset,
        })
    }

    /// The length of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Whether the dtype is `uint8`, as for image pixels.
    pub fn is_u8(&self) -> bool {
        self.type_char == TypeChar::Uint && self.entry_bytes == 1
    }

    /// Whether the dtype is `bool`.
    pub fn is_boolean(&self) -> bool {
        self.type_char == TypeChar::Bool
    }

    /// Reads the entries as `f32` in row-major order. A NaN entry is an error.
    pub fn to_f32(&self) -> Result<Vec<f32>> {
        self.read_values(|value| value as f32)
    }

    pub(super) fn to_matrix(&self) -> Result<Matrix> {
        if self.shape.len() > 2 {
            let cause = format!("its shape is {:?}, but data have at most two axes", self.shape);
            return Err(build_input_error(self.path.display(), cause));
        }
        Ok(Matrix {
            values: self.read_values(|value| value)?,
            shape: self.shape.clone(),
            column_names: Vec::new(),
            is_boolean: self.is_boolean(),
        })
    }

    pub(super) fn build_unnamed_columns_error(&self) -> Error {
        build_input_error(
            self.path.display(),
            "an .npy file has no named columns; read it whole, and index it as `x[:, 0]`",
        )
    }

    fn read_values<T: Copy + Default>(&self, convert: impl Fn(f64) -> T) -> Result<Vec<T>> {
        let (mut file, _) = open_file(&self.path)?;
        file.seek(SeekFrom::Start(self.data_offset)).map_err(|error| build_read_error(&self.path, error))?;
        self.read_entries(file, convert)
    }

    fn read_entries<T: Copy + Default>(
        &self,
        mut file: impl Read,
        convert: impl Fn(f64) -> T,
    ) -> Result<Vec<T>> {
        let entry_count: usize = self.shape.iter().product();
        let mut values = Vec::new();
        reserve_capacity(&mut values, entry_count, self.path.display())?;
        if self.is_column_major {
            values.resize(entry_count, T::default());
        }
        let (mut bytes, mut batch) = (Vec::new(), Vec::new());
        for batch_start in (0..entry_count).step_by(BATCH_SIZE) {
            bytes.resize(BATCH_SIZE.min(entry_count - batch_start) * self.entry_bytes, 0);
            file.read_exact(&mut bytes).map_err(|error| build_read_error(&self.path, error))?;
            if self.is_big_endian {
                bytes.chunks_exact_mut(self.entry_bytes).for_each(<[u8]>::reverse);
            }
            batch.clear();
            (self.decode)(&bytes, &mut batch);
            self.reject_nan(batch_start, &batch)?;
            let converted = batch.iter().map(|&value| convert(value));
            match self.is_column_major {
                true => (batch_start..).zip(converted).for_each(|(storage_index, value)| {
                    values[self.to_row_major_index(storage_index)] = value
                }),
                false => values.extend(converted),
            }
        }
        Ok(values)
    }

    /// Converts the column-major `storage_index` to a row-major index.
    fn to_row_major_index(&self, mut storage_index: usize) -> usize {
        self.shape.iter().fold(0, |target, &length| {
            let index = storage_index % length;
            storage_index /= length;
            target * length + index
        })
    }

    fn reject_nan(&self, batch_start: usize, batch: &[f64]) -> Result<()> {
        // Without an early exit, the compiler vectorises this test.
        if !batch.iter().fold(false, |has_nan, value| has_nan | value.is_nan()) {
            return Ok(());
        }
        let storage_index = batch_start + batch.iter().take_while(|value| !value.is_nan()).count();
        let flat_index =
            if self.is_column_major { self.to_row_major_index(storage_index) } else { storage_index };
        let compute_stride = |axis: usize| self.shape[axis + 1..].iter().product::<usize>();
        let index: Vec<_> =
            (0..self.shape.len()).map(|axis| flat_index / compute_stride(axis) % self.shape[axis]).collect();
        Err(build_input_error(self.path.display(), format!("the entry {index:?} is NaN")))
    }
}

/// Returns the header and the byte offset of the entries.
pub(super) fn read_header(file: impl Read) -> std::result::Result<(NpyHeader, u64), String> {
    let mut bytes = Vec::new();
    file.take(MAX_HEADER_BYTES as u64).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    let (prefix_length, header_length) = match *bytes.strip_prefix(b"\x93NUMPY").unwrap_or_default() {
        [1, _, a, b, ..] => (10, usize::from(u16::from_le_bytes([a, b]))),
        [_, _, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        _ => return Err("this is not an .npy file; write it with `numpy.save`".to_owned()),
    };
    // The `npyz` parser does not validate its input: it allocates the declared length, backtracks over nested
    // brackets and multiplies the axis lengths without an overflow check.
    let text = bytes[prefix_length..].get(..header_length).ok_or("its header is truncated or too long")?;
    if text.iter().filter(|byte| b"([{".contains(byte)).count() > 3 {
        return Err("it holds records with fields, not real numbers".to_owned());
    }
    let numbers =
        text.split(|byte| !byte.is_ascii_digit()).filter_map(|digits| fast_float2::parse(digits).ok());
    if numbers.map(|number: f64| number.max(1.0)).product::<f64>() >= u64::MAX as f64 {
        return Err(format!("its header declares entries far past the limit of {MAX_ENTRY_COUNT}"));
    }
    let header = NpyHeader::from_reader(&bytes[..]).map_err(|_| "its header is malformed")?;
    Ok((header, (prefix_length + header_length) as u64))
}

fn select_decoder(type_char: TypeChar, entry_bytes: u64) -> Option<Decoder> {
    fn decode_entries<const N: usize>(bytes: &[u8], values: &mut Vec<f64>, convert: impl Fn([u8; N]) -> f64) {
        values.extend(bytes.as_chunks().0.iter().map(|&entry| convert(entry)));
    }
    macro_rules! make_decoder {
        ($number:ty) => {
            |bytes, values| decode_entries(bytes, values, |entry| <$number>::from_le_bytes(entry) as f64)
        };
    }
    Some(match (type_char, entry_bytes) {
        (TypeChar::Float, 8) => |bytes, values| decode_entries(bytes, values, f64::from_le_bytes),
        (TypeChar::Float, 4) => make_decoder!(f32),
        (TypeChar::Float, 2) => {
            |bytes, values| decode_entries(bytes, values, |entry| half::f16::from_le_bytes(entry).into())
        }
        (TypeChar::Int, 8) => make_decoder!(i64),
        (TypeChar::Int, 4) => make_decoder!(i32),
        (TypeChar::Int, 2) => make_decoder!(i16),
        (TypeChar::Int, 1) => make_decoder!(i8),
        (TypeChar::Uint, 8) => make_decoder!(u64),
        (TypeChar::Uint, 4) => make_decoder!(u32),
        (TypeChar::Uint, 2) => make_decoder!(u16),
        (TypeChar::Uint | TypeChar::Bool, 1) => make_decoder!(u8),
        _ => return None,
    })
}
