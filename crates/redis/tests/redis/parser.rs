//! The parser, on good input however it is cut up, and on any input at all.

use bytes::{Bytes, BytesMut};
use nxkv_redis::{Parser, ProtocolError, Request, limits};
use proptest::{collection::vec, prelude::*, sample::Index};

use crate::scenario::encode;

type Parsed = (Vec<Request>, Option<ProtocolError>);

/// Feeds `bytes` in pieces of the given size, and checks that little is ever held.
fn parse(bytes: &[u8], piece_bytes: usize) -> Parsed {
    let (mut parser, mut input, mut requests) = (Parser::default(), BytesMut::new(), Vec::new());
    for piece in bytes.chunks(piece_bytes) {
        input.extend_from_slice(piece);
        loop {
            match parser.next(&mut input, true) {
                Ok(Some(request)) => requests.push(request),
                Ok(None) => break,
                Err(error) => return (requests, Some(error)),
            }
        }
        assert!(input.len() <= limits::REQUEST_BYTES_MAX + 24);
    }
    (requests, None)
}

fn command(args: &[impl AsRef<[u8]>]) -> Request {
    Request::Command(args.iter().map(|arg| Bytes::copy_from_slice(arg.as_ref())).collect())
}

fn commands() -> impl Strategy<Value = Vec<Vec<Vec<u8>>>> {
    vec(vec(vec(any::<u8>(), 0..20), 1..5), 1..5)
}

/// Bytes that mean something to the parser, and some that do not.
fn fragment() -> impl Strategy<Value = Vec<u8>> {
    let known = [
        "*",
        "$",
        "\r\n",
        "\n",
        "\r",
        "-1",
        "0",
        "1",
        "2",
        "40000",
        "5000000",
        "99999999999999999999",
        "*2\r\n",
        "$1\r\n",
        " ",
        "\"",
        "'",
        "\\",
        "\\x4",
        "POST",
        "",
    ];
    prop_oneof![4 => prop::sample::select(known.to_vec()).prop_map(Vec::from), 1 => vec(any::<u8>(), 1..4)]
}

proptest! {
    #[test]
    fn arrays_come_back_as_they_were_sent(commands in commands(), piece_bytes in 1..100usize) {
        let bytes: Vec<u8> = commands.iter().flat_map(|args| encode(args)).collect();
        let expected = commands.iter().map(|args| command(args)).collect();
        prop_assert_eq!(parse(&bytes, piece_bytes), (expected, None));
    }

    #[test]
    fn quoted_words_come_back_as_they_were_sent(commands in commands(), piece_bytes in 1..100usize) {
        let quoted = |word: &Vec<u8>| format!("\"{}\" ", word.escape_ascii());
        let line = |args: &Vec<Vec<u8>>| args.iter().map(quoted).collect::<String>() + "\r\n";
        let text: String = commands.iter().map(line).collect();
        let expected = commands.iter().map(|args| command(args)).collect();
        prop_assert_eq!(parse(text.as_bytes(), piece_bytes), (expected, None));
    }

    /// Also the fuzzer: run it for longer with `PROPTEST_CASES`.
    #[test]
    fn damaged_input_reads_the_same_however_it_is_cut(
        commands in commands(),
        edits in vec((any::<Index>(), 0..4usize, fragment()), 1..8),
        piece_bytes in 1..20usize,
    ) {
        let mut bytes: Vec<u8> = commands.iter().flat_map(|args| encode(args)).collect();
        for (at, removed, inserted) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + removed), inserted);
        }
        let whole = parse(&bytes, usize::MAX);
        prop_assert!(!whole.0.contains(&Request::Command(Vec::new())));
        prop_assert_eq!(parse(&bytes, piece_bytes), whole);
    }
}

#[test]
fn inline_commands_are_read_as_people_type_them() {
    let typed = b"\r\n  set\tk 'it\\'s'  \nGET a\"b c\"\r\n*0\r\n*-1\r\nSET k HTTP/1.1\n";
    let expected = [&["set", "k", "it's"][..], &["GET", "ab c"], &["SET", "k", "HTTP/1.1"]];
    assert_eq!(parse(typed, 1), (expected.map(command).into(), None));
}

#[test]
fn broken_frames_are_named() {
    let (long_line, long_header) = ("a".repeat(70_000), format!("*{}", "1".repeat(30)));
    for (bytes, error) in [
        ("*2147483647\r\n", ProtocolError::ArrayLength),
        (&long_header, ProtocolError::ArrayLength),
        ("*1\r\n$9999999999\r\n", ProtocolError::BulkLength),
        ("*1\r\n$-1\r\n", ProtocolError::BulkLength),
        ("*1\r\n*1\r\n", ProtocolError::NotBulk(b'*')),
        ("*1\r\n$1\r\nabc", ProtocolError::Unterminated),
        (&long_line, ProtocolError::InlineTooLong),
        ("GET \"k\n", ProtocolError::Quotes),
        ("GET 'k'x\n", ProtocolError::Quotes),
        ("GET / HTTP/1.1\r\n", ProtocolError::Http),
        ("host: example.com\r\n", ProtocolError::Http),
    ] {
        assert_eq!(parse(bytes.as_bytes(), 7), (Vec::new(), Some(error)), "{bytes:.30}");
    }
}

#[test]
fn a_request_past_the_limit_is_refused_at_its_prefix_and_then_skipped() {
    let refused = (vec![Request::TooLarge { is_watch: false }], None);
    assert_eq!(parse(b"*3\r\n$3\r\nSET\r\n$100000000\r\n", 5), refused);
    assert_eq!(parse(b"*40000\r\n$3\r\nDEL\r\n", 5), refused);

    let huge = "*1\r\n$4\r\nPING\r\n".repeat(400_000);
    let bytes =
        [encode(&["SET", "k", &huge, "NX"]), encode(&["Watch"; 40_000]), encode(&["GET", "k"])];
    let [set, watch] = [false, true].map(|is_watch| Request::TooLarge { is_watch });
    let expected = vec![set, watch, command(&["GET", "k"])];
    assert_eq!(parse(&bytes.concat(), 4099), (expected, None));
}

#[test]
fn a_stranger_may_send_only_small_requests() {
    for request in ["*2\r\n$4\r\nAUTH\r\n$20000\r\n", &"a".repeat(20_000)] {
        let parsed = Parser::default().next(&mut BytesMut::from(request), false);
        assert_eq!(parsed, Err(ProtocolError::Unauthenticated));
    }
}
