use wakeline_formats::is_sparse;

use crate::npy_reader::npy;
use crate::{file, gzip};

const BANNER: &str = "%%MatrixMarket matrix coordinate real general\n";

#[test]
fn the_banner_alone_decides() {
    for (content, expected) in [
        (BANNER.as_bytes(), true),
        (b"\xef\xbb\xbf\r\n% note\r\n%matrixmarket MATRIX Coordinate complex general\r\nrubbish", true),
        (b"%%MatrixMarket matrix array real general\n1 1\n1\n", false),
        (b"%%MatrixMarket vector coordinate real general\n", false),
        (format!("1 2\n{BANNER}").as_bytes(), false),
        (&npy("'|u1'", "False", "()", &[1]), false),
        (b"\x1f\x8b", false),
        (b"", false),
    ] {
        assert_eq!([is_sparse(file(content)), is_sparse(file(gzip(content)))], [expected; 2], "{content:?}");
    }
}

#[test]
fn a_folder_or_a_missing_file_is_not_sparse() {
    let folder = tempfile::tempdir().unwrap();
    assert!(!is_sparse(&folder) && !is_sparse(folder.path().join("absent.mtx")));
}

#[cfg(unix)]
#[test]
fn a_pipe_is_not_sparse_and_keeps_its_content() {
    use std::io::{self, Write};
    use std::os::fd::AsRawFd;

    let (reader, mut writer) = io::pipe().unwrap();
    writer.write_all(BANNER.as_bytes()).unwrap();
    drop(writer);

    assert!(!is_sparse(format!("/dev/fd/{}", reader.as_raw_fd())));
    assert_eq!(io::read_to_string(reader).unwrap(), BANNER);
}
