use std::fs;

use wakeline_formats::{ArrayWriter, DType};

use crate::array_file::TYPES;
use crate::{assert_refused, file};

#[test]
#[cfg(target_endian = "little")]
fn every_type_gives_the_bytes_of_numpy_save() {
    for (code, dtype) in TYPES {
        let size: u8 = code[1..].parse().unwrap();
        let (file, data) = (file("old"), Vec::from_iter(0..6 * size));

        let mut writer = ArrayWriter::create(&file, &[2, 3], dtype).unwrap();
        data.chunks(5).for_each(|piece| writer.write(piece).unwrap());
        writer.finish().unwrap();

        let order = if size == 1 { '|' } else { '<' };
        let dictionary = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': (2, 3), }}");
        let expected = [b"\x93NUMPY\x01\x00v\x00", format!("{dictionary:117}\n").as_bytes(), &data].concat();
        assert_eq!(fs::read(&file).unwrap(), expected, "{code}");
    }
}

#[test]
fn too_few_or_too_many_bytes_leave_the_old_file() {
    for (bytes, cause) in [
        (8, "1 values were given for a shape that holds 2"),
        (15, "15 bytes were given for a shape that holds 16"),
        (17, "17 bytes were given"),
        (24, "3 values were given"),
    ] {
        let file = file("old");
        let mut writer = ArrayWriter::create(&file, &[2], DType::C64).unwrap();

        assert_eq!(writer.write(&vec![0; bytes]).is_err(), bytes > 16);

        assert_refused(writer.finish(), None, cause);
        assert_eq!(fs::read(&file).unwrap(), b"old");
    }
}
