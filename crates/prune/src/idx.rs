//! IDX files, the format of MNIST and its successors, uncompressed or gzipped.
//!
//! A file consists of two zero bytes, a type code byte, a rank byte, the 32-bit length of each axis, and the
//! elements. All values are big-endian.

use std::io::{self, ErrorKind, Read};

use flate2::read::MultiGzDecoder;

use super::MAX_ELEMENT_COUNT;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// The decoded array of an image file or a label file.
pub struct RawArray {
    pub shape: Vec<usize>,
    pub values: Vec<f32>,
    /// Whether the elements were stored as unsigned bytes.
    pub is_u8: bool,
}

/// Decodes `file_bytes`, or returns an error message.
pub fn decode_array(file_bytes: &[u8]) -> Result<RawArray, String> {
    let decoded = if file_bytes.starts_with(GZIP_MAGIC) {
        read_array(MultiGzDecoder::new(file_bytes))
    } else {
        read_array(file_bytes)
    };
    decoded.map_err(|error| match error.kind() {
        ErrorKind::Other => error.to_string(),
        ErrorKind::UnexpectedEof => "the file is cut short".to_owned(),
        _ => format!("the file is damaged: {error}"),
    })
}

fn read_array(mut reader: impl Read) -> io::Result<RawArray> {
    let mut word = || {
        let mut word = [0; 4];
        reader.read_exact(&mut word).map(|()| word)
    };
    let format_error = || io::Error::other("this is not an IDX file, and its name does not end in .npy");
    let [0, 0, type_code, rank @ 1..=u8::MAX] = word()? else { return Err(format_error()) };
    let (element_size, convert) = get_converter(type_code).ok_or_else(format_error)?;
    let shape: Vec<usize> = (0..rank)
        .map(|_| word().map(|axis_length| u32::from_be_bytes(axis_length) as usize))
        .collect::<io::Result<_>>()?;
    let element_count =
        shape.iter().fold(1usize, |element_count, &axis_length| element_count.saturating_mul(axis_length));
    if element_count > MAX_ELEMENT_COUNT {
        return Err(io::Error::other(format!(
            "its shape {shape:?} is past the limit of {MAX_ELEMENT_COUNT} entries"
        )));
    }
    // Reading one extra byte detects trailing data and makes the gzip decoder verify its checksum.
    let (expected_length, mut bytes) = (element_count as u64 * element_size, Vec::new());
    let actual_length = reader.take(expected_length + 1).read_to_end(&mut bytes)? as u64;
    if actual_length != expected_length {
        let actual_length =
            if actual_length > expected_length { "more".to_owned() } else { actual_length.to_string() };
        return Err(io::Error::other(format!(
            "its shape {shape:?} takes {expected_length} bytes, but the file holds {actual_length}"
        )));
    }
    Ok(RawArray { shape, values: convert(&bytes), is_u8: type_code == 0x08 })
}

type Converter = fn(&[u8]) -> Vec<f32>;

/// Returns the element size in bytes for `type_code`, and the function that converts a buffer of such
/// elements.
fn get_converter(type_code: u8) -> Option<(u64, Converter)> {
    fn convert_elements<const N: usize>(bytes: &[u8], decode_element: impl Fn([u8; N]) -> f32) -> Vec<f32> {
        bytes.as_chunks().0.iter().copied().map(decode_element).collect()
    }
    Some(match type_code {
        0x08 => (1, |bytes| convert_elements(bytes, |element| u8::from_be_bytes(element).into())),
        0x09 => (1, |bytes| convert_elements(bytes, |element| i8::from_be_bytes(element).into())),
        0x0b => (2, |bytes| convert_elements(bytes, |element| i16::from_be_bytes(element).into())),
        0x0c => (4, |bytes| convert_elements(bytes, |element| i32::from_be_bytes(element) as f32)),
        0x0d => (4, |bytes| convert_elements(bytes, f32::from_be_bytes)),
        0x0e => (8, |bytes| convert_elements(bytes, |element| f64::from_be_bytes(element) as f32)),
        _ => return None,
    })
}
