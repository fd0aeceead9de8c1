//! What lies between a node and a server that it depends on.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, LazyLock};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};

use crate::proxy::Proxy;

/// Apart from the tests' threads, whose work would otherwise hold up the nodes' leases.
static WIRES: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// One node's way to etcd, or to the object store.
pub struct Link {
    proxy: Proxy,
    server: SocketAddr,
}

impl Link {
    pub async fn to(server: SocketAddr) -> Self {
        let link = Self { proxy: WIRES.spawn(Proxy::start()).await.unwrap(), server };
        link.mend();
        link
    }

    pub fn address(&self) -> SocketAddr {
        self.proxy.url().replace("braid://", "").parse().unwrap()
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address())
    }

    /// Requests wait, and arrive once it is mended, even if their sender has died.
    pub fn freeze(&self) {
        self.proxy.hold_requests(true);
    }

    /// Requests are carried out, and their answers wait.
    pub fn deafen(&self) {
        self.proxy.hold_replies(true);
    }

    /// Connections close, now and as soon as they open. What was waiting is lost.
    pub fn refuse(&self) {
        self.proxy.set_target(None);
        self.proxy.cut();
    }

    pub fn mend(&self) {
        self.proxy.set_target(Some(self.server));
        self.proxy.hold_requests(false);
        self.proxy.hold_replies(false);
    }
}

/// A URL that leads to `server`. `see` is given each piece that clients send, and may change it.
pub async fn tap(server: SocketAddr, see: impl Fn(&mut [u8]) + Send + Sync + 'static) -> String {
    let listener = WIRES.spawn(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).await.unwrap().unwrap();
    let (url, see) = (format!("http://{}", listener.local_addr().unwrap()), Arc::new(see));
    WIRES.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let see = Arc::clone(&see);
            tokio::spawn(async move { relay(client, server, &*see).await });
        }
    });
    url
}

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    see: impl Fn(&mut [u8]),
) -> std::io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    let requests = async {
        let mut buffer = vec![0; 256 << 10];
        while let size @ 1.. = from_client.read(&mut buffer).await? {
            see(&mut buffer[..size]);
            to_server.write_all(&buffer[..size]).await?;
        }
        Ok(())
    };
    tokio::select! {
        ended = requests => ended,
        ended = tokio::io::copy(&mut from_server, &mut to_client) => ended.map(drop),
    }
}
