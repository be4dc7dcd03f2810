use super::*;

#[test]
fn pdebench_tensor() {
    for (axes, shape) in [("nti", &[2, 4, 5][..]), ("_nti", &[1, 2, 4, 5])] {
        let (_folder, path) = make("burgers.hdf5", |file| {
            put(file, "tensor", coded(axes, shape, 0));
            put(file, "x-coordinate", coded("j", &[5], 0));
            attribute(file, "Nu", 0.01);
            put(file, "t-coordinate", coded("i", &[5], 0));
        });
        let data = open(&path, "").unwrap();
        assert_holds(&data, &["tensor"], 2, &[5], &[Periodic]);
        assert_eq!((data.frames(), data.times(1, 3..6).unwrap()), (4, vec![30.0, 40.0, 50.0]));
        assert_eq!(data.coefficients(1).unwrap(), [("Nu".into(), 0.01)].into());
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
        let data = open(&path, "").unwrap();
        assert_holds(&data, &fields, shape.len() - 2, &[4, 5], &boundary);
        assert_eq!(data.notices.iter().any(|notice| notice.contains("taking a wall")), name == "mine");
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
            let config = format!("sim:\n  name: other\n  Du: {seed}.0e-03\n  seed: {seed}\nname: 2d_diff-react\n");
            attribute(&group, "config", text(&config));
        }
    });
    let data = open(&path, "").unwrap();
    assert_holds(&data, &["activator", "inhibitor"], 3, &[4, 5], &[Wall; 2]);
    assert_eq!(data.description().axes.iter().map(|axis| &axis.name).join(""), "yx");
    assert_eq!(data.coefficients(1).unwrap(), [("Du".into(), 0.009)].into());
}

#[test]
fn an_unfinished_incompressible_run_ends_where_its_writer_stopped() {
    let (_folder, path) = make("ns.h5", |file| {
        put(file, "velocity", coded("ntijc", &[2, 6, 4, 5, 2], 0));
        put(file, "particles", coded("ntijc", &[2, 6, 4, 5, 1], 2000));
        put(file, "force", coded("nijc", &[2, 4, 5, 2], 7));
        attribute(file, "latestIndex", 3i64);
    });
    let data = open(&path, "").unwrap();
    assert_holds(&data, &["Vx", "Vy", "particles"], 2, &[4, 5], &[Wall; 2]);
    assert!(data.frames() == 4 && data.notices[0].contains("4 of 6"));
    assert_eq!(data.description().constant_fields(), ["force_x", "force_y"]);
    assert_eq!(data.constants(1, &[4]).unwrap(), floats(coded("ij", &[4, 5], 11_007)));
}
