//! The PROXY protocol, versions 1 and 2, by which a load balancer names the client that it relays.

use std::{io, net::SocketAddr};

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

const MOST_TEXT_BYTES: usize = 107;
const MOST_BINARY_BYTES: usize = 4096;

/// The client's address and the one that it dialled, if the proxy knows them. Reads no byte past the header.
pub async fn read(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<(SocketAddr, SocketAddr)>> {
    let invalid = |cause: String| io::Error::other(format!("its PROXY header is not valid: {cause}"));
    let mut header = vec![0; 6];
    stream.read_exact(&mut header).await?;
    if header == b"PROXY " {
        while !header.ends_with(b"\n") && header.len() < MOST_TEXT_BYTES {
            header.push(stream.read_u8().await?);
        }
        let header = v1::Header::try_from(&header[..]).map_err(|cause| invalid(format!("{cause:?}")))?;
        return Ok(match header.addresses {
            v1::Addresses::Tcp4(pair) => Some(from_v4(pair)),
            v1::Addresses::Tcp6(pair) => Some(from_v6(pair)),
            v1::Addresses::Unknown => None,
        });
    }
    if !v2::PROTOCOL_PREFIX.starts_with(&header) {
        return Err(io::Error::other("it has sent no PROXY header, which proxy_protocol demands"));
    }
    header.resize(16, 0);
    stream.read_exact(&mut header[6..]).await?;
    let length = usize::from(u16::from_be_bytes([header[14], header[15]]));
    if length > MOST_BINARY_BYTES {
        return Err(invalid(format!("it is longer than {MOST_BINARY_BYTES} bytes")));
    }
    header.resize(16 + length, 0);
    stream.read_exact(&mut header[16..]).await?;
    let header = v2::Header::try_from(&header[..]).map_err(|cause| invalid(cause.to_string()))?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(pair)) => Some(from_v4(pair)),
        (v2::Command::Proxy, v2::Addresses::IPv6(pair)) => Some(from_v6(pair)),
        _ => None,
    })
}

fn from_v4(pair: v2::IPv4) -> (SocketAddr, SocketAddr) {
    ((pair.source_address, pair.source_port).into(), (pair.destination_address, pair.destination_port).into())
}

fn from_v6(pair: v2::IPv6) -> (SocketAddr, SocketAddr) {
    ((pair.source_address, pair.source_port).into(), (pair.destination_address, pair.destination_port).into())
}
