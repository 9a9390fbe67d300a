//! The codec against itself, against known bytes, and against an independent implementation.

use amq_protocol::frame::{AMQPFrame, gen_frame, parse_frame};
use leveret_proto::amqp::frame::{write_content, write_heartbeat, write_method};
use leveret_proto::amqp::*;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

fn bytes() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(any::<u8>(), 0..12), vec(b'a'..b'd', 0..4)]
}

fn table_of(value: impl Strategy<Value = Value>) -> impl Strategy<Value = Table> {
    vec((bytes(), value), 0..5).prop_map(Table::from_iter)
}

fn table() -> impl Strategy<Value = Table> {
    let leaf = (any::<u64>(), bytes()).prop_flat_map(|(number, bytes)| {
        proptest::sample::select(vec![
            Value::Bool(number % 2 == 0),
            Value::Truthy(number as u8 | 2),
            Value::I8(number as i8),
            Value::U8(number as u8),
            Value::I16(number as i16),
            Value::U16(number as u16),
            Value::I32(number as i32),
            Value::U32(number as u32),
            Value::I64(number as i64),
            Value::LongLong(number as i64),
            Value::FloatBits(number as u32),
            Value::DoubleBits(number),
            f64::NAN.into(),
            Value::Decimal { scale: (number >> 40) as u8, digits: number as u32 },
            Value::Timestamp(number),
            Value::Void,
            Value::String(bytes.clone().into()),
            Value::Bytes(bytes.into()),
        ])
    });
    table_of(leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![vec(inner.clone(), 0..4).prop_map(Value::Array), table_of(inner).prop_map(Value::Table)]
    }))
}

fn nested(levels: usize) -> Table {
    (1..levels).fold(Table::new().with([0xFF], &[0xFF][..]), |inner, _| Table::new().with("k", inner))
}

fn framed(method: &Method<'_>) -> Vec<u8> {
    let mut out = Vec::new();
    write_method(&mut out, 1, method);
    out
}

/// The bytes after the other implementation has read and written them.
fn through_oracle(frame: &[u8]) -> Vec<u8> {
    let (rest, parsed) = parse_frame(frame).unwrap();
    assert!(rest.is_empty());
    gen_frame(&parsed)(Vec::new().into()).unwrap().into_inner().0
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn table_survives_the_wire_and_storage(table in table()) {
        let bytes = table.to_bytes();
        prop_assert_eq!(bytes.len(), table.encoded_len());
        prop_assert_eq!(&Table::decode(&bytes)?, &table);
        prop_assert_eq!(&serde_json::from_slice::<Table>(&serde_json::to_vec(&table)?)?, &table);
        prop_assert!(table.equivalent(&table.clone().sorted()));
        for (key, _) in table.iter() {
            let found = RawTable::parse(&bytes)?.get(key).map(|value| value.to_value());
            prop_assert_eq!(found.as_ref(), table.get(key));
        }
    }

    #[test]
    fn damaged_table_is_refused_or_encodes_as_it_came(table in table(), place: usize, byte: u8) {
        let mut bytes = table.with("k", true).to_bytes();
        let place = place % bytes.len();
        bytes[place] = byte;
        for bytes in [&bytes[..], &bytes[..place]] {
            if let Ok(table) = Table::decode(bytes) {
                prop_assert_eq!(table.to_bytes(), bytes);
            }
        }
    }

    #[test]
    fn properties_survive_the_wire(
        strings in vec(option::of(bytes()), 10),
        headers in option::of(table()),
        (delivery_mode, priority, timestamp) in any::<(Option<u8>, Option<u8>, Option<u64>)>(),
    ) {
        let headers = headers.map(|table| table.to_bytes());
        let string = |index: usize| strings[index].as_deref();
        let properties = Properties {
            content_type: string(0), content_encoding: string(1), correlation_id: string(2),
            reply_to: string(3), expiration: string(4), message_id: string(5), kind: string(6),
            user_id: string(7), app_id: string(8), cluster_id: string(9),
            headers: headers.as_deref().map(RawTable::parse).transpose()?,
            delivery_mode, priority, timestamp,
        };
        let bytes = properties.to_bytes();
        prop_assert_eq!(Properties::parse(&bytes)?, properties);
        prop_assert!(Properties::parse(&bytes[..bytes.len() - 1]).is_err());
    }

    #[test]
    fn content_is_split_to_fit_frame_max(length in 0..200usize, frame_max in 22..100u32) {
        let body: Vec<u8> = (0..length as u8).collect();
        let mut out = Vec::new();
        write_content(&mut out, 7, Properties::EMPTY, &body, frame_max);
        let (header, mut offset) = Frame::parse(&out, frame_max)?.unwrap();
        prop_assert_eq!(ContentHeader::parse(header.payload)?.body_size, length as u64);
        let mut joined = Vec::new();
        while let Some((frame, used)) = Frame::parse(&out[offset..], frame_max)? {
            prop_assert!(used <= frame_max as usize && frame.kind == FrameKind::Body && frame.channel == 7);
            joined.extend(frame.payload);
            offset += used;
        }
        prop_assert_eq!((joined, offset), (body, out.len()));
    }

    #[test]
    fn arbitrary_bytes_are_refused_or_decode_stably(bytes in vec(prop_oneof![0..2u8, 0..1u8, any::<u8>()], 0..40)) {
        if let Ok(Some((_, used))) = Frame::parse(&bytes, 0) {
            prop_assert!(used <= bytes.len());
        }
        if let Ok(properties) = Properties::parse(&bytes) {
            prop_assert_eq!(&properties.to_bytes()[2..], &bytes[2..]);
        }
        for &(class_id, method_id, _) in Method::ALL {
            let payload = [&class_id.to_be_bytes()[..], &method_id.to_be_bytes(), &bytes].concat();
            for end in 0..=payload.len() {
                if let Ok(method) = Method::decode(&payload[..end]) {
                    let mut again = Vec::new();
                    method.encode(&mut again);
                    prop_assert_eq!(again.len(), method.encoded_len());
                    prop_assert_eq!(Method::decode(&again)?, method);
                }
            }
        }
    }
}

#[test]
fn every_method_has_the_layout_that_another_implementation_expects() {
    for &(class_id, method_id, name) in Method::ALL {
        let payload = [&class_id.to_be_bytes()[..], &method_id.to_be_bytes(), &[0; 32]].concat();
        let method = (4..payload.len()).find_map(|end| Method::decode(&payload[..end]).ok()).unwrap();
        assert_eq!((method.ids(), method.name()), ((class_id, method_id), name));
        assert_eq!(through_oracle(&framed(&method)), framed(&method), "{name}");
    }
}

#[test]
fn bits_are_packed_from_the_lowest() {
    let declare = Method::QueueDeclare {
        queue: b"q",
        passive: false,
        durable: true,
        exclusive: false,
        auto_delete: true,
        no_wait: false,
        arguments: Table::new().with("a", -2),
    };
    let frame = framed(&declare);
    assert_eq!(frame, b"\x01\0\x01\0\0\0\x14\0\x32\0\x0A\0\0\x01q\x0A\0\0\0\x07\x01aI\xFF\xFF\xFF\xFE\xCE");
    assert_eq!(through_oracle(&frame), frame);
}

#[test]
fn another_implementation_reads_each_property_under_its_name() {
    let properties = Properties {
        content_type: Some(b"text/plain"),
        priority: Some(3),
        expiration: Some(b"60"),
        timestamp: Some(9),
        user_id: Some(b"guest"),
        ..Properties::default()
    };
    let mut out = Vec::new();
    write_content(&mut out, 1, &properties.to_bytes(), b"", 0);
    let Ok((_, AMQPFrame::Header(_, _, header))) = parse_frame(&out[..]) else { panic!("not a header") };
    let expected = amq_protocol::protocol::BasicProperties::default()
        .with_content_type("text/plain".into())
        .with_priority(3)
        .with_expiration("60".into())
        .with_timestamp(9)
        .with_user_id("guest".into());
    assert_eq!(header.properties, expected);
}

#[test]
fn frame_is_incomplete_until_its_last_byte() {
    let mut out = Vec::new();
    write_heartbeat(&mut out);
    assert!((0..8).all(|end| Frame::parse(&out[..end], 4096) == Ok(None)));
    let heartbeat = Frame { kind: FrameKind::Heartbeat, channel: 0, payload: &[] };
    assert_eq!(Frame::parse(&out, 4096), Ok(Some((heartbeat, 8))));
}

#[test]
fn bad_frames_are_frame_errors() {
    let oversized = &b"\x03\0\x01\0\0\x10\x01"[..];
    for input in [oversized, b"\x09\0\0\0\0\0\0", b"\x08\0\0\0\0\0\0\0"] {
        assert_eq!(Frame::parse(input, 4096).unwrap_err().code().number(), 501);
    }
}

#[test]
fn deepest_table_can_be_stored_and_a_deeper_one_is_refused() {
    let deepest = nested(MAX_NESTING);
    assert_eq!(Table::decode(&deepest.to_bytes()).as_ref(), Ok(&deepest));
    let enclosed =
        format!("{}{}{}", "[".repeat(24), serde_json::to_string(&deepest).unwrap(), "]".repeat(24));
    assert!(serde_json::from_str::<serde_json::Value>(&enclosed).is_ok());
    assert!(Table::from_json(&deepest.to_json()).is_ok());

    let deeper = nested(MAX_NESTING + 1);
    assert_eq!(Table::decode(&deeper.to_bytes()).unwrap_err().code(), ReplyCode::SyntaxError);
    assert_eq!(Table::from_json(&deeper.to_json()), Err(JsonError::TooDeep));
}

#[test]
fn numbers_are_equivalent_by_value() {
    assert!(Value::U8(5).equivalent(&Value::I64(5)));
    assert!(Value::I16(5).equivalent(&5.0f32.into()));
    assert!(Value::Decimal { scale: 1, digits: 15 }.equivalent(&1.5.into()));
    assert!(!Value::I8(-1).equivalent(&Value::U8(255)));
    assert!(!Value::I64((1 << 53) + 1).equivalent(&((1u64 << 53) as f64).into()));
    assert!(!Value::I32(5).equivalent(&"5".into()));
}

#[test]
fn set_keeps_the_place_and_remove_takes_repeats_too() {
    let mut table = Table::from_iter([("a", 1), ("b", 2), ("b", 3)]).with("a", 4);
    assert_eq!(table, Table::from_iter([("a", 4), ("b", 2), ("b", 3)]));
    assert_eq!(table.remove("b"), Some(2.into()));
    assert_eq!(table, Table::from_iter([("a", 4)]));
}

#[test]
fn management_json_keeps_its_values() {
    let json = json!({"n": -1, "f": 1.5, "s": "x", "list": [true, null], "inner": {"a": 1}});
    assert_eq!(Table::from_json(&json).unwrap().to_json(), json);
    assert_eq!(Table::from_json(&json!(3)), Err(JsonError::NotAnObject));
    assert_eq!(Table::from_json(&json!({"k".repeat(256): 1})), Err(JsonError::KeyTooLong(256)));
}

#[test]
fn long_reply_text_is_cut_between_characters() {
    assert_eq!(AmqpError::new(ReplyCode::NotFound, "no queue").reply_text(), "NOT_FOUND - no queue");
    let text = AmqpError::new(ReplyCode::NotFound, "q".repeat(300)).reply_text();
    assert!(text.len() == 255 && text.ends_with("q..."));
    let text = AmqpError::new(ReplyCode::NotFound, format!("q{}", "é".repeat(300))).reply_text();
    assert!(text.len() == 254 && text.ends_with("é..."));
}
