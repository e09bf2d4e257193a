//! No body makes a stream reader panic, and none is read differently for being split.
//!
//! From `agents/`:
//!
//!     mkdir -p fuzz/corpus
//!     cargo fuzz run -s none stream fuzz/corpus tests/captures -- -dict=fuzz/stream.dict

#![no_main]

use oda_agents::internal::{FORMATS, read_recording};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for api in FORMATS {
        let whole = read_recording(api, [body]);
        assert_eq!(whole, read_recording(api, body.chunks(1 + body.len() % 23)));
        if let Err(error) = whole {
            assert!(!error.message.contains(char::is_control));
        }
    }
});
