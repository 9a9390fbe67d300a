use leveret_proto::amqp::{
    ContentHeader, Frame, FrameKind, Method, Properties, RawTable, Table, Value,
    frame::{write_content, write_heartbeat, write_method},
};

/// Whatever is accepted encodes to something that means the same, and a frame does not depend on what follows.
pub fn frames(mut input: &[u8]) {
    tables(input);
    while let Ok(Some((frame, length))) = Frame::parse(input, 4096) {
        let mut encoded = Vec::new();
        frame.write(&mut encoded);
        assert_eq!(encoded, input[..length]);
        assert_eq!(Frame::parse(&input[..length - 1], 4096), Ok(None));
        payload(frame.kind, frame.payload);
        input = &input[length..];
    }
    // A mutation seldom keeps a frame's length and its end marker in step.
    for kind in [FrameKind::Method, FrameKind::Header] {
        payload(kind, input);
    }
}

fn payload(kind: FrameKind, bytes: &[u8]) {
    if kind == FrameKind::Method
        && let Ok(method) = Method::decode(bytes)
    {
        let mut encoded = Vec::new();
        method.encode(&mut encoded);
        assert_eq!((encoded.len(), Method::decode(&encoded)), (method.encoded_len(), Ok(method)));
    }
    if kind == FrameKind::Header
        && let Ok(properties) =
            ContentHeader::parse(bytes).and_then(|header| Properties::parse(header.properties))
    {
        assert_eq!(Properties::parse(&properties.to_bytes()), Ok(properties));
        tables(properties.headers.unwrap_or_default().as_bytes());
    }
}

/// A table that is accepted loses no byte, and can be searched, compared and shown.
pub fn tables(input: &[u8]) {
    let Ok(raw) = RawTable::parse(input) else { return };
    let table = raw.to_table();
    assert_eq!((table.to_bytes().as_slice(), table.encoded_len()), (input, input.len()));
    for (key, _) in raw.iter().take(16) {
        assert_eq!(raw.get(key).map(|value| value.to_value()).as_ref(), table.get(key));
    }
    assert!(table.equivalent(&table.clone().sorted()));
    let json = table.to_json();
    if let Ok(again) = Table::from_json(&json) {
        assert_eq!(again.to_json(), json);
    }
}

pub fn table() -> Table {
    let numbers = vec![Value::I8(-1), Value::U16(2), 3.into(), 4i64.into(), 0.5f32.into(), f64::NAN.into()];
    let others =
        vec![Value::Decimal { scale: 2, digits: 150 }, Value::Timestamp(7), Value::Void, true.into()];
    let inner = Table::new().with("text", "é").with("others", others);
    Table::new().with("numbers", numbers).with("inner", inner)
}

pub fn frame_seeds() -> Vec<Vec<u8>> {
    let (headers, mut conversation) = (table().to_bytes(), Vec::new());
    let methods = [
        Method::ConnectionStartOk {
            client_properties: table(),
            mechanism: b"PLAIN",
            response: b"\0a\0b",
            locale: b"",
        },
        Method::QueueBind {
            queue: b"q",
            exchange: b"x",
            routing_key: b"#",
            no_wait: true,
            arguments: table(),
        },
        Method::BasicNack { delivery_tag: 1, multiple: true, requeue: false },
        Method::BasicPublish { exchange: b"x", routing_key: b"key", mandatory: true, immediate: false },
    ];
    methods.iter().for_each(|method| write_method(&mut conversation, 1, method));
    let properties = Properties {
        headers: RawTable::parse(&headers).ok(),
        priority: Some(1),
        expiration: Some(b"10"),
        timestamp: Some(1),
        ..Properties::default()
    };
    write_content(&mut conversation, 1, &properties.to_bytes(), b"body", 4096);
    write_heartbeat(&mut conversation);
    let (mut seeds, mut rest) = (vec![conversation.clone(), headers], &conversation[..]);
    while let Ok(Some((frame, length))) = Frame::parse(rest, 0) {
        seeds.push(frame.payload.to_vec());
        rest = &rest[length..];
    }
    seeds
}
