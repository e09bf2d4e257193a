//! No body makes a stream reader panic, and none is read differently for being split.
//!
//! From `agents/`:
//!
//!     mkdir -p fuzz/corpus
//!     cargo fuzz run -s none stream fuzz/corpus tests/captures -- -dict=fuzz/stream.dict

#![no_main]

use oda_agents::provider::Api;

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    for api in Api::ALL {
        let whole = api.read_recording([body]);
        assert_eq!(whole, api.read_recording(body.chunks(1 + body.len() % 23)));
        if let Err(error) = whole {
            assert!(!error.message.contains(char::is_control));
        }
    }
});
