//! Each test makes its own file. A value says where it belongs, so any mix-up of axes shows.

use std::path::PathBuf;

use hdf5::types::{FixedAscii, VarLenUnicode};
use itertools::Itertools;
use ndarray::{ArrayD, Dimension};

use super::*;
use crate::domain::Boundary::{self, Periodic, Wall};

/// `axes` has a letter for each of `shape`: trajectory `n`, time `t`, component `c`, space `i` and `j`, or unused `_`.
fn coded(axes: &str, shape: &[usize], base: usize) -> ArrayD<f64> {
    let weight = |axis| {
        [('n', 10_000), ('c', 1000), ('t', 100), ('i', 10), ('j', 1)]
            .iter()
            .find(|(own, _)| *own == axis)
            .map_or(0, |(_, weight)| *weight)
    };
    ArrayD::from_shape_fn(shape, |index| {
        (base + axes.chars().zip(index.slice()).map(|(axis, i)| weight(axis) * i).sum::<usize>()) as f64
    })
}

fn put(group: &hdf5::Group, name: &str, values: ArrayD<f64>) -> hdf5::Dataset {
    group.new_dataset_builder().with_data(&values).create(name).unwrap()
}

fn make(name: &str, fill: impl FnOnce(&hdf5::File)) -> (tempfile::TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fill(&hdf5::File::create(&path).unwrap());
    (folder, path)
}

/// Checks the last trajectory's frames 1 and 2, with the fields in reverse.
#[track_caller]
fn assert_holds(data: &Dataset, fields: &[&str], trajectories: usize, grid: &[usize], boundary: &[Boundary]) {
    let description = data.description();
    assert_eq!(
        (description.fields(), data.trajectories()),
        (fields.iter().map(|name| name.to_string()).collect(), trajectories)
    );
    assert_eq!((&description.grid()[..], &description.boundary()[..]), (grid, boundary));
    let order = (0..fields.len()).rev().collect_vec();
    let field = |field: &usize| coded("tij", &[&[2], grid].concat(), 10_000 * (trajectories - 1) + 1000 * field + 100);
    assert_eq!(
        data.read(trajectories - 1, 1..3, &order).unwrap(),
        order.iter().flat_map(field).map(|value| value as f32).collect_vec()
    );
}

fn refusal(path: &Path) -> String {
    let message =
        Dataset::open(path).and_then(|data| data.read(data.trajectories() - 1, 0..3, &[0])).unwrap_err().to_string();
    assert!(message.starts_with(&path.display().to_string()), "{message}");
    message
}

#[test]
fn pdebench_tensor() {
    for (axes, shape) in [("nti", &[2, 4, 5][..]), ("_nti", &[1, 2, 4, 5])] {
        let (_folder, path) = make("burgers.hdf5", |file| {
            put(file, "tensor", coded(axes, shape, 0));
            put(file, "x-coordinate", coded("j", &[5], 0));
            put(file, "t-coordinate", coded("i", &[5], 0));
        });
        let data = Dataset::open(&path).unwrap();
        assert_holds(&data, &["tensor"], 2, &[5], &[Periodic]);
        assert_eq!((data.frames(), data.time(3), data.time(7)), (4, 30.0, 70.0));
    }
}

#[test]
fn pdebench_cfd() {
    let fields = ["density", "pressure", "Vx", "Vy"];
    let cases = [
        ("2D_CFD_periodic_Train", "ntij", &[2, 3, 4, 5][..], [Periodic; 2]),
        ("KH_M01", "tij", &[3, 4, 5], [Periodic, Wall]),
        ("mine", "tij", &[3, 4, 5], [Wall; 2]),
    ];
    for (name, axes, shape, boundary) in cases {
        let (_folder, path) = make(name, |file| {
            fields.iter().zip(0..).for_each(|(field, index)| drop(put(file, field, coded(axes, shape, 1000 * index))))
        });
        let data = Dataset::open(&path).unwrap();
        assert_holds(&data, &fields, shape.len() - 2, &[4, 5], &boundary);
        assert_eq!(data.notices().iter().any(|notice| notice.contains("taking a wall")), name == "mine");
    }
}

#[test]
fn pdebench_seeds_are_in_numeric_order_and_may_be_compressed() {
    let (_folder, path) = make("a.h5", |file| {
        for (index, seed) in ["2", "9", "10"].into_iter().enumerate() {
            let group = file.create_group(seed).unwrap();
            group
                .new_dataset_builder()
                .lzf()
                .with_data(&coded("tijc", &[3, 4, 5, 2], 10_000 * index))
                .create("data")
                .unwrap();
            let config: VarLenUnicode = "sim:\n  name: other\nname: 2d_diff-react\n".parse().unwrap();
            group.new_attr::<VarLenUnicode>().create("config").unwrap().write_scalar(&config).unwrap();
        }
    });
    let data = Dataset::open(&path).unwrap();
    assert_holds(&data, &["activator", "inhibitor"], 3, &[4, 5], &[Wall; 2]);
    assert_eq!(data.description().axes.iter().map(|axis| &axis.name).join(""), "yx");
}

#[test]
fn an_unfinished_incompressible_run_ends_where_its_writer_stopped() {
    let (_folder, path) = make("ns.h5", |file| {
        put(file, "velocity", coded("ntijc", &[2, 6, 4, 5, 2], 0));
        put(file, "particles", coded("ntijc", &[2, 6, 4, 5, 1], 2000));
        file.new_attr::<i64>().create("latestIndex").unwrap().write_scalar(&3).unwrap();
    });
    let data = Dataset::open(&path).unwrap();
    assert_holds(&data, &["Vx", "Vy", "particles"], 2, &[4, 5], &[Wall; 2]);
    assert!(data.frames() == 4 && data.notices()[0].contains("4 of 6"));
}

fn well() -> (tempfile::TempDir, PathBuf, Description) {
    let axis = |name: &str, len, boundary| Axis {
        name: name.into(),
        len,
        boundary: Some(boundary),
        coordinates: Some((0..len).map(|i| i as f64 / 2.0).collect()),
    };
    let variables = [("tracer", 0), ("pressure", 0), ("velocity", 1), ("D", 2)]
        .map(|(name, order)| Variable { name: name.into(), order });
    let description = Description::new("été", vec![axis("r", 4, Wall), axis("phi", 5, Periodic)], variables.into());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("well.hdf5");
    let writer = WellWriter::create(&path, &description, 2, &[0.0, 0.5, 1.0], &[]).unwrap();
    for (trajectory, frame) in (0..2).cartesian_product(0..3) {
        let values = coded("cij", &[8, 4, 5], 10_000 * trajectory + 100 * frame)
            .into_iter()
            .map(|value| value as f32)
            .collect_vec();
        writer.write(trajectory, frame, values.chunks(20)).unwrap();
    }
    assert!(!path.exists(), "a file takes its name only when it is whole");
    writer.finish().unwrap();
    (folder, path, description)
}

#[test]
fn the_well_is_read_as_it_was_written() {
    let (_folder, path, description) = well();
    let data = Dataset::open(&path).unwrap();
    let fields = ["tracer", "pressure", "velocity_r", "velocity_phi", "D_rr", "D_rphi", "D_phir", "D_phiphi"];
    assert_holds(&data, &fields, 2, &[4, 5], &[Wall, Periodic]);
    assert_eq!((data.description(), data.time(2)), (&description, 1.0));
    assert_eq!(
        hdf5::File::open(&path).unwrap().dataset("t2_fields/D").unwrap().read_dyn::<f32>().unwrap()[[1, 2, 3, 4, 1, 0]],
        16_234.0
    );
}

#[test]
fn the_wells_broadcast_axes_and_obstacles() {
    for (axes, shape) in [("ti", &[3, 4][..]), ("ti_", &[3, 4, 1])] {
        let (_folder, path, _) = well();
        let file = hdf5::File::open_rw(&path).unwrap();
        file.unlink("t0_fields/tracer").unwrap();
        let tracer = put(&file, "t0_fields/tracer", coded(axes, shape, 0));
        tracer.new_attr::<bool>().create("sample_varying").unwrap().write_scalar(&false).unwrap();
        tracer.new_attr_builder().with_data(&[true, false]).create("dim_varying").unwrap();
        let obstacle = file.create_group("boundary_conditions/a_block").unwrap();
        let fixed = |text: &str| FixedAscii::<8>::from_ascii(text).unwrap();
        obstacle.new_attr_builder().with_data(&[fixed("r"), fixed("phi")]).create("associated_dims").unwrap();
        obstacle.new_attr_builder().with_data(&[fixed("wall")]).create("bc_type").unwrap();
        drop((tracer, obstacle, file));
        let data = Dataset::open(&path).unwrap();
        assert_eq!(data.description().boundary(), [Wall, Periodic]);
        assert_eq!(
            data.read(1, 2..3, &[0]).unwrap(),
            coded("i_", &[4, 5], 200).into_iter().map(|value| value as f32).collect_vec()
        );
    }
}

#[test]
fn faults_name_the_file_and_the_cause() {
    let (_folder, path) = make("darcy.hdf5", |file| {
        ["tensor", "nu"].into_iter().for_each(|name| drop(put(file, name, coded("ij", &[4, 4], 0))))
    });
    assert!(refusal(&path).contains("not a time series"));
    let bytes = std::fs::read(&path).unwrap();
    std::fs::write(&path, &bytes[..bytes.len() - 100]).unwrap();
    assert!(refusal(&path).contains(&format!(
        "truncated: it has {} bytes and its header says {}",
        bytes.len() - 100,
        bytes.len()
    )));
    std::fs::write(&path, "<html>404</html>").unwrap();
    assert!(refusal(&path).contains("not an HDF5 file"));

    let (_folder, path) = make("nan.hdf5", |file| {
        drop(put(file, "tensor", coded("nti", &[2, 3, 4], 0).mapv(|v| if v == 10_210.0 { f64::NAN } else { v })))
    });
    assert!(refusal(&path).contains("field tensor is NaN in trajectory 1, frame 2"));
    let (_folder, path) = make("swapped.hdf5", |file| {
        put(file, "tensor", coded("nit", &[2, 5, 3], 0));
        put(file, "x-coordinate", coded("i", &[5], 0));
    });
    assert!(refusal(&path).contains("`x-coordinate` has 5 values"));
    let (_folder, path) = make("huge.hdf5", |file| {
        drop(file.new_dataset::<f32>().chunk([1, 1, 8]).shape([1, 3, 1 << 40]).create("tensor").unwrap())
    });
    assert!(refusal(&path).contains("too large"));
    let (_folder, path) = make("uneven.h5", |file| {
        (0..2).for_each(|seed| {
            drop(put(&file.create_group(&seed.to_string()).unwrap(), "data", coded("tic", &[3, 4 + seed, 1], 0)))
        })
    });
    assert!(refusal(&path).contains("`1/data` has shape [3, 5, 1]"));
}
