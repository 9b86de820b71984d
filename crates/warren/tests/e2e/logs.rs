//! The logs of a local cluster.

use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, Instant};

use crate::support::Cluster;

pub fn a_full_one_is_set_aside(cluster: &Cluster) {
    let log = cluster.dir().join("log/filler.log");
    let mut writer = File::options().create(true).append(true).open(&log).unwrap();
    writer.write_all(&vec![b'\n'; (8 << 20) + 1]).unwrap();
    let began = Instant::now();
    while log.metadata().unwrap().len() > 0 {
        assert!(began.elapsed() < Duration::from_secs(60), "the log has not been emptied");
        std::thread::sleep(Duration::from_millis(100));
    }
    writer.write_all(b"later\n").unwrap();
    assert_eq!(fs::read_to_string(&log).unwrap(), "later\n");
    let earlier = log.with_extension("log.1");
    assert_eq!(earlier.metadata().unwrap().len(), (8 << 20) + 1);
    [log, earlier].iter().for_each(|file| fs::remove_file(file).unwrap());
}
