//! Letting gRPC's C++ and Python clients in. They send a socket's path as the request's authority,
//! with `%2F` for each slash, and the HTTP/2 library refuses an authority that has a `%`.

use std::io::{self, ErrorKind};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

const PREFACE_LENGTH: usize = 24;
/// HTTP/2's limit, unless a server raises it.
pub const LARGEST_FRAME: usize = 1 << 14;
const HEADERS: u8 = 1;

/// Passes on what a client sends, with `-2F` for each `%2F` in its headers. Those clients write
/// headers as plain text, and an edit that keeps their length keeps the compression's table in step.
pub async fn relay(
    mut client: impl AsyncRead + Unpin,
    mut server: impl AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut preface = [0; PREFACE_LENGTH];
    client.read_exact(&mut preface).await?;
    server.write_all(&preface).await?;
    loop {
        let mut head = [0; 9];
        client.read_exact(&mut head).await?;
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize;
        if length > LARGEST_FRAME {
            return Err(ErrorKind::InvalidData.into());
        }
        let mut payload = vec![0; length];
        client.read_exact(&mut payload).await?;
        for at in (0..length).filter(|_| head[3] == HEADERS) {
            if payload[at..].starts_with(b"%2F") {
                payload[at] = b'-';
            }
        }
        server.write_all(&[&head[..], &payload].concat()).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_headers_are_changed() {
        let stream = |authority: &str| {
            let frame = |kind, text: &str| {
                [&[0, 0, text.len() as u8, kind, 0, 0, 0, 0, 1], text.as_bytes()].concat()
            };
            [vec![b'P'; PREFACE_LENGTH], frame(HEADERS, authority), frame(0, "/data/a%2Fb")]
                .concat()
        };
        let mut passed = Vec::new();
        let end = relay(&stream("var%2Frun%2Fnnf-dm.sock")[..], &mut passed).await.unwrap_err();
        assert_eq!(
            (passed, end.kind()),
            (stream("var-2Frun-2Fnnf-dm.sock"), ErrorKind::UnexpectedEof)
        );
    }
}
