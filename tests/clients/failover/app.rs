//! An application: one library in Sentinel mode, which claims keys and counts as fast as it can.
//!
//! Each language has a program `failover`, which takes the library's name and then the sentinels. It
//! prints `ready`, and then answers each line of its input with one of its own:
//!
//! ```text
//! claim KEY VALUE    won | lost | error TEXT        SET with NX and an hour's TTL
//! incr KEY           NUMBER | error TEXT
//! ```

use std::{
    fs::File,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use nxkv_tests::{Cluster, Node, command, within};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout},
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use crate::program::HERE;

/// An application that is refused at once must not take the processor from the nodes.
const ERROR_PAUSE: Duration = Duration::from_millis(10);

/// A library's name, its language's folder, and its program.
pub type Library = (&'static str, &'static str, &'static str);

pub const LIBRARIES: [Library; 7] = [
    ("redis-py", "python", "python failover.py"),
    ("ioredis", "node", "node failover.cjs"),
    ("node-redis", "node", "node failover.cjs"),
    ("go-redis", "go", "go-failover"),
    ("Jedis", "java", JAVA),
    ("Lettuce", "java", JAVA),
    ("Redisson", "java", JAVA),
];
/// Ways in which two of them resend, as they do not above.
pub const RESENDING: [Library; 2] =
    [("go-redis-defaults", "go", "go-failover"), ("Redisson-RLock", "java", JAVA)];
const JAVA: &str = "java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC clients.Failover";

/// What an application has been told.
#[derive(Default)]
pub struct Record {
    /// The key, the value, and whether it won; `None` after an error.
    pub claims: Vec<(String, String, Option<bool>)>,
    pub counts: Vec<Option<u64>>,
    /// When each answer came that was not an error.
    pub successes: Vec<Instant>,
    pub errors: Vec<Instant>,
}

impl Record {
    /// The increments that were applied beyond those asked for. One that gave an error may count once.
    pub fn doubled(&self) -> u64 {
        let (mut last, mut asked, mut doubled) = (0, 0, 0);
        for &count in &self.counts {
            asked += 1;
            if let Some(count) = count {
                assert!(count > last, "a counter went from {last} to {count}");
                doubled += (count - last).saturating_sub(asked);
                (last, asked) = (count, 0);
            }
        }
        doubled
    }
}

pub struct App {
    pub library: &'static str,
    pub record: Arc<Mutex<Record>>,
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl App {
    pub async fn start(
        (library, language, line): Library,
        cluster: &Cluster,
        sentinels: &[Node],
    ) -> Self {
        let mut words = line.split(' ');
        let mut program = command(words.next().unwrap());
        program.args(words).arg(library).current_dir(format!("{HERE}/{language}"));
        program.args(sentinels.iter().map(|node| node.sentinel_address().to_string()));
        let log = File::create(cluster.dir().join(format!("{library}.log"))).unwrap();
        let mut process =
            program.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log).spawn().unwrap();
        let output = BufReader::new(process.stdout.take().unwrap()).lines();
        let mut app = Self { library, record: Arc::default(), process, output };
        assert_eq!(app.hear().await, "ready", "{library}");
        app
    }

    /// `turns` numbers the claims of all applications, and each key is claimed in two turns.
    pub async fn work(mut self, turns: Arc<AtomicU64>, stop: CancellationToken) {
        while !stop.is_cancelled() {
            let turn = turns.fetch_add(1, Relaxed);
            let (key, value) = (format!("lock/{}", turn / 2), format!("{}/{turn}", self.library));
            let answer = self.ask(&format!("claim {key} {value}")).await;
            let won = answer.map(|answer| match &*answer {
                "won" => true,
                "lost" => false,
                other => panic!("{} answered {other:?}", self.library),
            });
            self.record.lock().claims.push((key, value, won));
            let count = self.ask(&format!("incr {}", self.library)).await;
            self.record.lock().counts.push(count.map(|count| count.parse().unwrap()));
        }
    }

    async fn ask(&mut self, request: &str) -> Option<String> {
        let input = self.process.stdin.as_mut().unwrap();
        input.write_all(format!("{request}\n").as_bytes()).await.unwrap();
        let answer = self.hear().await;
        if answer.starts_with("error ") {
            self.record.lock().errors.push(Instant::now());
            sleep(ERROR_PAUSE).await;
            return None;
        }
        self.record.lock().successes.push(Instant::now());
        Some(answer)
    }

    async fn hear(&mut self) -> String {
        let line = within(&format!("{} to answer", self.library), self.output.next_line()).await;
        line.unwrap().unwrap_or_else(|| panic!("{} has ended; see its log", self.library))
    }
}
