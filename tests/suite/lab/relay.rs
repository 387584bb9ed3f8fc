//! A link in front of a host that a test can cut, or leave hanging.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;

struct Connection {
    ends: [TcpStream; 2],
    is_stuck: AtomicBool,
    allowance: Arc<AtomicI64>,
}

pub struct Relay {
    pub port: u16,
    /// The bytes that may still pass, either way, before everything is held back.
    allowance: Arc<AtomicI64>,
    connections: Arc<Mutex<Vec<Arc<Connection>>>>,
}

impl Relay {
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            port: listener.local_addr().unwrap().port(),
            allowance: Arc::new(AtomicI64::new(i64::MAX)),
            connections: Arc::default(),
        };
        let allowance = relay.allowance.clone();
        let connections = relay.connections.clone();
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                let connection = Arc::new(Connection {
                    ends: [near, far],
                    is_stuck: AtomicBool::new(false),
                    allowance: allowance.clone(),
                });
                connections.lock().unwrap().push(connection.clone());
                for from in [0, 1] {
                    let connection = connection.clone();
                    thread::spawn(move || connection.pass(from));
                }
            }
        });
        relay
    }

    pub fn hold_after(&self, bytes: i64) {
        self.allowance.store(bytes, Ordering::SeqCst);
    }

    pub fn await_hold(&self) {
        super::eventually("the link to be held", || self.allowance.load(Ordering::SeqCst) < 0);
    }

    pub fn release(&self) {
        self.hold_after(i64::MAX);
    }

    pub fn passed(&self) -> i64 {
        i64::MAX - self.allowance.load(Ordering::SeqCst)
    }

    /// Closes the connections made so far.
    pub fn cut(&self) {
        for connection in self.connections.lock().unwrap().drain(..) {
            connection.ends.iter().for_each(|end| drop(end.shutdown(Shutdown::Both)));
        }
    }

    /// The connections made so far stay open, and carry nothing more.
    pub fn stick(&self) {
        self.connections
            .lock()
            .unwrap()
            .iter()
            .for_each(|connection| connection.is_stuck.store(true, Ordering::SeqCst));
    }
}

impl Connection {
    fn pass(&self, from: usize) {
        let (mut source, mut sink, mut buffer) = (&self.ends[from], &self.ends[1 - from], [0; 65536]);
        sink.set_nodelay(true).unwrap();
        while let Ok(length @ 1..) = source.read(&mut buffer) {
            self.allowance.fetch_sub(length as i64, Ordering::SeqCst);
            while self.allowance.load(Ordering::SeqCst) < 0 {
                thread::sleep(std::time::Duration::from_millis(2));
            }
            if !self.is_stuck.load(Ordering::SeqCst) && sink.write_all(&buffer[..length]).is_err() {
                break;
            }
        }
        let _ = sink.shutdown(Shutdown::Write);
    }
}
