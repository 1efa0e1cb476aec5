//! Output files: validated before the computation, written atomically, and never written over an input file.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use baresim::report::{HtmlPage, KeyColumns};
use baresim::{Error, Result};
use npyz::WriterBuilder;
use tempfile::NamedTempFile;

use crate::console::WRITE_BUFFER_BYTES;

/// The file extensions that [`OutputFile::write_array`] supports.
pub const ARRAY_EXTENSIONS: &[&str] = &["csv", "npy"];

/// An output path that has been validated as writable.
pub struct OutputFile {
    /// The path from the command line.
    path: PathBuf,
    /// `path` with symbolic links resolved.
    resolved_path: PathBuf,
}

impl OutputFile {
    /// Validates that `path` has one of `extensions`, is writable, and is not one of `input_paths`.
    pub fn validate_path(path: &Path, extensions: &[&str], input_paths: &[impl AsRef<Path>]) -> Result<Self> {
        let output = Self { path: path.to_owned(), resolved_path: resolve_links(path) };
        output.reject_input_alias(input_paths)?;
        // A stream such as `/dev/stdout` has no extension, and gets the first format.
        let is_unnamed_stream =
            path.extension().is_none() && (output.is_stream() || output.find_standard_stream().is_some());
        if !is_unnamed_stream && !extensions.iter().any(|extension| output.has_extension(extension)) {
            return Err(Error::Input(format!(
                "{}: its name must end in .{}",
                output.describe_write(),
                extensions.join(" or .")
            )));
        }
        output.check_writable().map_err(|error| match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
                Error::from_io_failure(output.describe_write(), error)
            }
            ErrorKind::NotFound => Error::from_path_failure(
                format!("{}: its directory does not exist", output.describe_write()),
                error,
            ),
            _ => Error::from_path_failure(output.describe_write(), error),
        })?;
        #[cfg(unix)]
        crate::signals::ignore_file_size_signal()?;
        Ok(output)
    }

    /// Returns an error if the output is the same file as one of `input_paths`, including through a link.
    pub fn reject_input_alias(&self, input_paths: &[impl AsRef<Path>]) -> Result<()> {
        // `is_same_file` opens both files, which would block indefinitely on a named pipe.
        let is_same_file = |input: &&Path| {
            self.resolved_path.is_file()
                && input.is_file()
                && same_file::is_same_file(input, &self.resolved_path).unwrap_or(false)
        };
        match input_paths.iter().map(AsRef::as_ref).find(is_same_file) {
            Some(input) => {
                Err(Error::Input(format!("{}: it is the input {}", self.describe_write(), input.display())))
            }
            None => Ok(()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a temporary file in the output directory and renames it, so an existing file stays intact until
    /// the write completes. A device, a pipe or a standard stream is written directly.
    pub fn write_atomically(
        &self,
        write_content: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> Result<()> {
        let write_file = |file: &File| {
            let mut writer = BufWriter::with_capacity(WRITE_BUFFER_BYTES, file);
            write_content(&mut writer).and_then(|()| writer.flush())
        };
        let write_result = if let Some(stream) = self.find_standard_stream() {
            write_file(&stream)
        } else if self.is_stream() {
            File::create(&self.resolved_path).and_then(|file| write_file(&file))
        } else {
            self.create_temp_file().and_then(|temp_file| {
                write_file(temp_file.as_file())?;
                temp_file.as_file().sync_all()?;
                temp_file.persist(&self.resolved_path).map(drop).map_err(|persist_error| persist_error.error)
            })
        };
        write_result.map_err(|error| Error::from_io_failure(self.describe_write(), error))
    }

    pub fn write_page(&self, page: &HtmlPage) -> Result<()> {
        self.write_atomically(|writer| write!(writer, "{page}"))
    }

    /// Writes a vector or matrix from row-major `values`, as `.npy` or as `.csv` with `column_names` as the
    /// header.
    pub fn write_array(
        &self,
        column_names: &[impl AsRef<str>],
        shape: &[usize],
        values: impl IntoIterator<Item = f64>,
    ) -> Result<()> {
        self.write_keyed_array(None, column_names, shape, values)
    }

    /// Like `write_array`, but each row of a `.csv` file starts with its `key_columns`.
    pub fn write_keyed_array(
        &self,
        key_columns: Option<&KeyColumns>,
        column_names: &[impl AsRef<str>],
        shape: &[usize],
        values: impl IntoIterator<Item = f64>,
    ) -> Result<()> {
        self.write_atomically(|writer| match self.has_extension("npy") {
            true => write_npy(writer, shape, values),
            false => write_csv(writer, key_columns, column_names, &[], values),
        })
    }

    /// Like `write_array`, but a `.csv` file has labels in each column that has `levels`, which its values index.
    pub fn write_labeled_array(
        &self,
        column_names: &[String],
        levels: &[Option<&[String]>],
        shape: &[usize],
        values: Vec<f64>,
    ) -> Result<()> {
        self.write_atomically(|writer| match self.has_extension("npy") {
            true => write_npy(writer, shape, values),
            false => write_csv(writer, None, column_names, levels, values),
        })
    }

    fn has_extension(&self, expected: &str) -> bool {
        self.path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(expected))
    }

    /// Whether `resolved_path` is a device or a pipe, which a rename would replace.
    fn is_stream(&self) -> bool {
        self.resolved_path.exists() && !self.resolved_path.is_file()
    }

    /// A duplicate of standard output or standard error, if the path names the same file. Replacing or reopening
    /// that file would discard what the process prints to it.
    #[cfg(unix)]
    fn find_standard_stream(&self) -> Option<File> {
        use std::os::fd::AsFd;
        use std::os::unix::fs::MetadataExt;
        let get_identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        let identity = fs::metadata(&self.path).map(get_identity).ok()?;
        let descriptors =
            [io::stdout().as_fd().try_clone_to_owned(), io::stderr().as_fd().try_clone_to_owned()];
        descriptors
            .into_iter()
            .flatten()
            .map(File::from)
            .find(|stream| stream.metadata().map(get_identity).is_ok_and(|other| other == identity))
    }

    #[cfg(not(unix))]
    fn find_standard_stream(&self) -> Option<File> {
        None
    }

    fn check_writable(&self) -> io::Result<()> {
        match fs::metadata(&self.resolved_path) {
            Ok(metadata) if metadata.is_dir() => Err(io::Error::other("it is a directory")),
            Ok(metadata) if metadata.permissions().readonly() => Err(io::Error::other("it is read-only")),
            Ok(_) if self.is_stream() || self.find_standard_stream().is_some() => Ok(()),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
            _ => self.create_temp_file().map(drop),
        }
    }

    /// Creates an empty temporary file in the directory of `resolved_path`, with the existing file's
    /// permissions or else the default ones.
    fn create_temp_file(&self) -> io::Result<NamedTempFile> {
        let output_directory = self.resolved_path.parent().unwrap_or(Path::new("."));
        let create_file = |path: &Path| File::create_new(path);
        let temp_file = tempfile::Builder::new()
            .prefix(".baresim-")
            .suffix(".part")
            .make_in(output_directory, create_file)?;
        if let Ok(existing_metadata) = fs::metadata(&self.resolved_path) {
            temp_file.as_file().set_permissions(existing_metadata.permissions())?;
        }
        Ok(temp_file)
    }

    fn describe_write(&self) -> String {
        format!("cannot write {}", self.path.display())
    }
}

/// Follows the symbolic links of `path` to its target, which need not exist yet.
fn resolve_links(path: &Path) -> PathBuf {
    /// Linux's limit. A longer chain or a cycle fails when the file is opened.
    const MAX_LINK_COUNT: usize = 40;
    if path.exists() {
        // The link of a pipe's descriptor has no canonical path.
        return fs::canonicalize(path).unwrap_or(path.to_owned());
    }
    let follow_link = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
    std::iter::successors(Some(path.to_owned()), follow_link).take(MAX_LINK_COUNT).last().unwrap_or_default()
}

fn write_npy(sink: impl Write, shape: &[usize], values: impl IntoIterator<Item = f64>) -> io::Result<()> {
    let shape: Vec<u64> = shape.iter().map(|&length| length as u64).collect();
    let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(sink).begin_nd()?;
    writer.extend(values)?;
    writer.finish()
}

/// Writes each value in its shortest round-trip representation.
fn write_csv(
    writer: impl Write,
    key_columns: Option<&KeyColumns>,
    column_names: &[impl AsRef<str>],
    levels: &[Option<&[String]>],
    values: impl IntoIterator<Item = f64>,
) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(writer);
    let key_names = key_columns.map_or_default(KeyColumns::list_names);
    writer.write_record(
        key_names.iter().copied().chain(column_names.iter().map(AsRef::as_ref)).map(escape_formula),
    )?;
    let mut number = Vec::new();
    for (index, value) in values.into_iter().enumerate() {
        let (row, column) = (index / column_names.len(), index % column_names.len());
        if let Some(key_columns) = key_columns.filter(|_| column == 0 && !key_names.is_empty()) {
            key_columns
                .format_keys(row)
                .iter()
                .try_for_each(|key| writer.write_field(escape_formula(key)))?;
        }
        number.clear();
        match levels.get(column).copied().flatten() {
            Some(levels) => write!(number, "{}", escape_formula(&levels[value as usize]))?,
            None if value.is_finite() => serde_json::to_writer(&mut number, &value)?,
            None => write!(number, "{value}")?,
        }
        writer.write_field(&number)?;
        if column + 1 == column_names.len() {
            writer.write_record(None::<&[u8]>)?;
        }
    }
    writer.flush()
}

/// Prefixes `text` with an apostrophe if a spreadsheet would parse it as a formula (CSV injection).
fn escape_formula(text: &str) -> String {
    let is_formula =
        text.starts_with(['=', '+', '-', '@', '\t', '\r']) && !text.parse().is_ok_and(f64::is_finite);
    format!("{}{text}", if is_formula { "'" } else { "" })
}
