//! Letting the kubelet and gRPC's own clients in. They send a socket's path as the request's
//! authority, and the HTTP/2 library refuses an authority that has a `/` or a `%`.

use std::io::{self, ErrorKind};

use loona_hpack::{Decoder, Encoder};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const PREFACE_LENGTH: usize = 24;
/// HTTP/2's limits, unless a server raises them.
pub const LARGEST_FRAME: usize = 1 << 14;
const LARGEST_TABLE: usize = 4096;

const HEADERS: u8 = 1;
const END_HEADERS: u8 = 0x4;
const PADDED: u8 = 0x8;
const PRIORITY: u8 = 0x20;

/// Passes on what a client sends, less the authorities. No gRPC client pads its headers, gives them a
/// priority, or has more than a frame of them.
pub async fn relay(
    mut client: impl AsyncRead + Unpin,
    mut server: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let (mut decoder, mut encoder) = (Decoder::new(), Encoder::new());
    decoder.set_max_allowed_table_size(LARGEST_TABLE);
    let mut preface = [0; PREFACE_LENGTH];
    client.read_exact(&mut preface).await?;
    server.write_all(&preface).await?;
    loop {
        let mut head = [0; 9];
        client.read_exact(&mut head).await?;
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize;
        let has_headers = head[3] == HEADERS;
        if length > LARGEST_FRAME
            || has_headers && head[4] & (END_HEADERS | PADDED | PRIORITY) != END_HEADERS
        {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut payload = vec![0; length];
        client.read_exact(&mut payload).await?;
        if has_headers {
            payload = without_authority(&payload, &mut decoder, &mut encoder)?;
            head[..3].copy_from_slice(&(payload.len() as u32).to_be_bytes()[1..]);
        }
        server.write_all(&[&head[..], &payload].concat()).await?;
    }
}

fn without_authority(
    headers: &[u8],
    decoder: &mut Decoder,
    encoder: &mut Encoder,
) -> io::Result<Vec<u8>> {
    let mut others = Vec::new();
    let decoded = decoder.decode_with_cb(headers, |name, value| {
        if *name != *b":authority" && others.len() <= LARGEST_FRAME {
            others.extend(encoder.encode([(&*name, &*value)]));
        }
    });
    if decoded.is_ok() && others.len() <= LARGEST_FRAME {
        Ok(others)
    } else {
        Err(ErrorKind::InvalidData.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_authority_goes_even_where_a_later_request_refers_to_it() {
        let stream = |headers: &[(&[u8], &[u8])]| {
            let frame = |kind, bytes: &[u8]| {
                [&[0, 0, bytes.len() as u8, kind, END_HEADERS, 0, 0, 0, 1], bytes].concat()
            };
            let mut encoder = Encoder::new();
            let mut request = || frame(HEADERS, &encoder.encode(headers.iter().copied()));
            [vec![b'P'; PREFACE_LENGTH], request(), frame(0, b":authority"), request()].concat()
        };
        let all: [(&[u8], &[u8]); 3] =
            [(b":authority", b"/var/run/a%2Fb.sock"), (b":path", b"/a/B"), (b"te", b"trailers")];
        let mut passed = Vec::new();
        let end = relay(&stream(&all)[..], &mut passed).await.unwrap_err();
        assert_eq!((passed, end.kind()), (stream(&all[1..]), ErrorKind::UnexpectedEof));
    }
}
