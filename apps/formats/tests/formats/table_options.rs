//! Tables that could be read in two ways, and the options that settle them.

use wakeline_formats::{Dense, InputFile, Result, RowFile, read_dense, read_ids};

use crate::{assert_refused, dense, file, named};

/// Reads `text` with flags as the command takes them.
pub(crate) fn with_flags<T>(text: impl AsRef<[u8]>, flags: &str, read: impl FnOnce(&InputFile) -> T) -> T {
    let saved = file(text);
    let mut input = InputFile::new(&saved);
    let mut words = flags.split_whitespace();
    while let Some(flag) = words.next() {
        input = match flag {
            "--header" => input.header(words.next() == Some("yes")),
            "--columns" => input.columns(words.next().unwrap().parse().unwrap()),
            "--num-nodes" => input.num_nodes(words.next().unwrap().parse().unwrap()),
            _ => input.undirected(flag == "--undirected"),
        };
    }
    read(&input)
}

fn read(text: &str, flags: &str) -> Result<Dense> {
    with_flags(text, flags, |file| read_dense(file))
}

#[track_caller]
fn assert_reads(text: &str, flags: &str, width: u64, values: &[f64]) {
    let table = read(text, flags).unwrap_or_else(|error| panic!("{text:?}: {error}"));
    assert_eq!((table.shape()[1], table.values()), (width, values), "{text:?}");
}

#[test]
fn the_numbered_header_of_pandas_is_no_row() {
    assert_reads("0,1\n10.0,10.0\n11.0,11.0\n", "", 2, &[10.0, 10.0, 11.0, 11.0]);
    assert_reads("0;1\n\n10,0;10,5\n", "", 2, &[10.0, 10.5]);
    assert_reads("0\t1\t2\n0.12345678\t2.5\t3.5\n", "", 3, &[0.12345678, 2.5, 3.5]);
    assert_reads("0\n10.0\n11.5\n", "", 1, &[10.0, 11.5]);
    assert_reads("0,1,kind\n10.0,10.5,a\n", "", 2, &[10.0, 10.5]);
    assert_reads("0,1,kind\n10.0,10.5,a\n", "--columns 1-2", 2, &[10.0, 10.5]);
    assert_reads(",0\n0,1.5\n1,2.5\n", "", 1, &[1.5, 2.5]);
}

#[test]
fn rows_that_only_start_like_that_header_stay() {
    assert_reads("0\n1\n2\n", "", 1, &[0.0, 1.0, 2.0]);
    assert_reads("0\n0.5\n1\n", "", 1, &[0.0, 0.5, 1.0]);
    assert_reads("0,1,2\n", "", 3, &[0.0, 1.0, 2.0]);
    assert_reads("0.0,1.0\n10.0,10.0\n", "", 2, &[0.0, 1.0, 10.0, 10.0]);
}

#[test]
fn a_first_row_of_years_or_column_numbers_needs_a_flag() {
    for text in [
        "2019,2020,2021\n7,8,9\n",
        "1990;2000;2010\n7,0;8,0;9,0\n",
        "1 2 3\n7.0 8.0 9.0\n",
        "0,2,4\n7.0000000,8.0000000,9.0000000\n",
    ] {
        assert_refused(read(text, ""), Some(1), "may be a header of years or column numbers: give --header");
        assert_reads(text, "--header yes", 3, &[7.0, 8.0, 9.0]);
        assert_eq!(read(text, "--header no").unwrap().shape(), [2, 3]);
    }
    assert_reads("1990,1995\n1991,2004\n", "", 2, &[1990.0, 1995.0, 1991.0, 2004.0]);
    assert_reads("1,2,3\n4,5.5,6\n", "", 3, &[1.0, 2.0, 3.0, 4.0, 5.5, 6.0]);
}

#[test]
fn a_file_named_as_matrix_market_is_no_table() {
    assert_refused(read_dense(named(".MTX", "2 2 1\n1 1 2.5\n")), Some(1), "expected a banner");
}

#[test]
fn what_labels_or_sums_up_the_rows_is_left_out() {
    for text in [
        "id,a,b\n1,1.5,-2\n2,3,4\n",
        "index;a;b\n0;1,5;-2\n1;3;4\n",
        "a,CustomerID,b\n1.5,1007,-2\n3,1012,4\n",
        ",id,a,b,name\n3,10,1.5,-2,x\n8,11,3,4,\n",
        "name,a,b\nx,1.5,-2\ny,3,4\nTotal,4.5,2\n",
        "id,a,b\n1,1.5,-2\n2,3,4\n,,\nTOTAL:,,2\nMean,2.25,1\n",
        "userid,a,b\n101,1.5,-2\n205,3,4\n",
        "ID_number,a,b\n101,1.5,-2\n205,3,4\n",
        "S.No,acid,b\n1,1.5,-2\n2,3,4\n",
        "...1,a,b\n1,1.5,-2\n2,3,4\n",
        "r,a,b\nx,1.5,-2\ny,3,4\nAll,4.5,2\n",
        "r,a,b\nx,1.5,-2\ny,3,4\nGesamtergebnis,4.5,2\n",
        "#####\n### Notes\na,b\n1.5,-2\n3,4\n",
        "name,a,b\n#1 Bob,1.5,-2\nEve,3,4\n",
        "name,a,b\nEve,1.5,-2\n# Ann,7,7\n#2,3,4\n",
        "name,a,b\nRoom #1,1.5,-2\nRoom #2,3,4\n",
        "a,b\n#7,7\n1.5,-2\n#8,8\n3,4\n",
        "name;a;b\nx;1,5;-2,0\ny;3,0;4,0\n",
        "\"a\" \"b\"\n\"Mazda RX4\" 1.5 -2\n\"Fiat\" 3 4\n",
        "name,a,b\nx,1.5,-2\nDisk 5\",3,4\n",
    ] {
        assert_reads(text, "", 2, &[1.5, -2.0, 3.0, 4.0]);
    }
    assert_reads("name;a;b\nx;1,62;55,5\ny;1,80;82,25\n", "", 2, &[1.62, 55.5, 1.8, 82.25]);
}

#[test]
fn a_single_column_is_read_whatever_its_name() {
    for text in ["id\n7\n3\n", ",node_id\n0,7\n1,3\n", "class,name\n7,x\n3,y\n"] {
        assert_reads(text, "", 1, &[7.0, 3.0]);
        assert_eq!(read_ids(file(text)).unwrap(), [7, 3]);
    }
    assert_refused(read_ids(file("node_id,score\n3,5\n7,5\n")), Some(3), "--columns");
}

#[test]
fn an_ambiguous_table_is_refused_with_the_flag_that_settles_it() {
    for (text, line, flags, values) in [
        ("0,1\n3,4\n", 1, "--header yes", &[3.0, 4.0][..]),
        ("0 1\n0.5 4\n", 1, "--header no", &[0.0, 1.0, 0.5, 4.0]),
        ("0\n0.5\n0.25\n", 1, "--header yes", &[0.5, 0.25]),
        ("shop,2023,2024\nx,3,4\n", 1, "--header yes", &[3.0, 4.0]),
        ("x,1,2\ny,3,4\n", 1, "--header no", &[1.0, 2.0, 3.0, 4.0]),
        ("1,2,setosa\n3,4,virginica\n", 1, "--columns 1-2", &[1.0, 2.0, 3.0, 4.0]),
        ("id,a,b\n9,1,2\n4,3,4\n", 3, "--columns b,a", &[2.0, 1.0, 4.0, 3.0]),
        ("index,a\n0.5,1\n", 2, "--columns 1-", &[0.5, 1.0]),
        ("a,b,class\n1,2,0\n", 2, "--columns a,b", &[1.0, 2.0]),
        ("# id a b\n1 3 4\n", 2, "--columns a,b", &[3.0, 4.0]),
        ("day,a,b\n2024-01-05,3,4\n", 2, "--columns 2-", &[3.0, 4.0]),
        ("a,kind,b\n3,x,4\n", 2, "--columns 1,3", &[3.0, 4.0]),
        ("\"a\" \"b\"\n\"1\" 3 4\n", 2, "--columns a,b", &[3.0, 4.0]),
        (",2019,2020\nx,3,4\n", 1, "--header yes", &[3.0, 4.0]),
        ("0,1,kind\n3,4,a\n", 1, "--header yes", &[3.0, 4.0]),
        ("1,05\n", 1, "--columns 1,2", &[1.0, 5.0]),
    ] {
        assert_refused(dense(text), Some(line), flags.split(' ').next().unwrap());
        assert_eq!(read(text, flags).expect(text).values(), values, "{text:?}");
    }
}

#[test]
fn empty_cells_in_a_column_that_is_not_chosen_and_double_spacing_are_harmless() {
    assert_reads("x,y,z\n1,2,\n3,4,\n", "--columns x,y", 2, &[1.0, 2.0, 3.0, 4.0]);
    assert_reads("x\n\n1\n\n3\n\n", "", 1, &[1.0, 3.0]);
}

#[test]
fn points_behind_row_numbers_need_their_columns_chosen() {
    let text: String = (0..6).map(|row| format!("{row},{},2.5\n", 7 * row % 5)).collect();
    let dims = |flags| with_flags(&text, flags, |file| RowFile::open(file).map(|points| points.dims()));

    assert_refused(dims(""), Some(6), "--columns 2-");
    assert_eq!([dims("--columns 2-"), dims("--columns 1-")], [Ok(2), Ok(3)]);
}

#[test]
fn a_row_is_never_dropped_in_silence() {
    for (text, line, cause) in [
        ("a,b\n1,2\n,\n3,4\n", 3, "all cells are empty"),
        ("a\tb\n\t\n3\t4\n", 2, "all cells are empty"),
        ("x,y\n#N/A,2\n3,4\n", 2, "`#N/A` is not a number"),
        ("x,y\n1,2\n#SPILL!,4\n", 3, "`#SPILL!` is not a number"),
        ("x;y\n1;2\n#NV;4\n", 3, "`#NV` is not a number"),
        ("x,y\n1,2\n#####,4\n", 3, "`#####` is not a number"),
        ("x\n1\n\n3\n5\n", 3, "may be an empty cell"),
        ("tag,x\n#rust,1\n#go,3\n", 2, "comment, or a row"),
        ("r,x\na,1\nb,2\nEast Total,3\nc,5\n", 4, "may sum up the others"),
        ("name,a\nx,1\n#ff0000,2\n", 3, "comment, or a row"),
        ("name,a\n#1,2\nx,1\n", 2, "comment, or a row"),
        ("name,a\nShell,1\nTotal,7\n", 3, "may sum up"),
        ("name,a\nx,1\nSubtotal,1\ny,2\n", 3, "may sum up"),
        ("name,a\nx,1\ny,2\n,3\n", 4, "no label"),
    ] {
        assert_refused(dense(text), Some(line), cause);
    }
}

#[test]
fn options_that_do_not_fit_are_refused() {
    assert_refused(read("a,b\n1,2\n", "--columns c"), Some(2), "no header gives a column that name");
    assert_refused(read("1,2\n", "--columns 3"), Some(1), "there are 2 columns");
    assert_refused(read("1,2\n", "--undirected"), None, "--undirected does not apply");
    assert_refused(
        read("%%MatrixMarket matrix array real general\n1 1\n1\n", "--header no"),
        None,
        "does not apply",
    );
}

#[test]
fn the_reading_says_what_was_left_out() {
    let reading =
        |text| with_flags(text, "", |file| read_dense(file).map(|_| file.reading().unwrap()).unwrap());

    assert_eq!(reading("1 2\n"), "a table of 1 x 2 with no header");
    assert_eq!(
        reading("id,a,b\n1,2,3\nTotal,2,3\n"),
        "a table of 1 x 2 under a header, leaving out column 1 (`id`), the totals on line 3"
    );
}
