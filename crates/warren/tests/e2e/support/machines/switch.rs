//! An Ethernet switch for emulated machines. It lies in this process and on Unix sockets, so its
//! frames reach no real network.

use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread;

use parking_lot::Mutex;

use super::Options;

/// A machine that takes no frames, such as a frozen one, loses those beyond this many.
const QUEUE: usize = 1024;

#[derive(Default)]
struct Port {
    frames: Option<SyncSender<Vec<u8>>>,
    is_cut: bool,
    /// While the port is tapped, the frames that it has sent.
    sent: Option<Vec<u8>>,
}

/// The last byte of a machine's hardware address is the number of its port.
#[derive(Clone, Default)]
pub struct Switch(Arc<Mutex<Vec<Port>>>);

impl Switch {
    /// Adds a port, and gives QEMU's options for the card of the machine in `folder`.
    pub fn add_port(&self, folder: &Path) -> Options {
        let (listener, switch) = (UnixListener::bind(folder.join("cable")).unwrap(), self.clone());
        let mut ports = self.0.lock();
        let number = ports.len();
        ports.push(Port::default());
        thread::spawn(move || {
            listener.incoming().flatten().for_each(|it| drop(switch.serve(number, &it)))
        });
        vec![
            ("-netdev", "stream,id=data,server=off,addr.type=unix,addr.path=cable".into()),
            (
                "-device",
                format!("virtio-net-pci,netdev=data,romfile=,mac=02:00:00:00:00:{number:02x}"),
            ),
        ]
    }

    /// While a port is cut, its frames vanish. Neither end is told.
    pub fn set_cut(&self, number: usize, is_cut: bool) {
        self.0.lock()[number].is_cut = is_cut;
    }

    /// The frames that a port sends while `work` runs.
    pub fn tap(&self, number: usize, work: impl FnOnce()) -> Vec<u8> {
        self.0.lock()[number].sent = Some(Vec::new());
        work();
        self.0.lock()[number].sent.take().unwrap()
    }

    /// Returns when the machine goes off. QEMU puts each frame's length before it.
    fn serve(&self, number: usize, cable: &UnixStream) -> io::Result<()> {
        let ((frames, queue), mut output) = (sync_channel::<Vec<u8>>(QUEUE), cable.try_clone()?);
        self.0.lock()[number].frames = Some(frames);
        thread::spawn(move || queue.iter().try_for_each(|frame| output.write_all(&frame)));
        let mut input = BufReader::with_capacity(1 << 16, cable);
        loop {
            let mut length = [0; 4];
            input.read_exact(&mut length)?;
            let mut frame = [&length, &vec![0; u32::from_be_bytes(length) as usize][..]].concat();
            input.read_exact(&mut frame[4..])?;
            self.0.lock()[number].sent.iter_mut().for_each(|sent| sent.extend(&frame));
            let (is_for_all, to, ports) = (frame[4] & 1 == 1, usize::from(frame[9]), self.0.lock());
            let others = ports
                .iter()
                .enumerate()
                .filter(|(it, _)| *it != number && (is_for_all || *it == to));
            for (_, port) in others.filter(|(_, port)| !port.is_cut && !ports[number].is_cut) {
                port.frames.as_ref().map(|frames| frames.try_send(frame.clone()));
            }
        }
    }
}
