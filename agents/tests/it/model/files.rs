use oda_agents::model::{ScriptedModel, SharedModel};
use oda_chat::File;

use super::{PDF, png};

fn check(model: &SharedModel, media_type: &str, content: &[u8]) -> Result<(), String> {
    model.check_file(&File::new("it", media_type, content.to_vec()))
}

#[test]
fn sound_files_are_taken_with_a_byte_order_mark_and_any_script() {
    let model = SharedModel::new(ScriptedModel::new([]));
    assert_eq!(check(&model, "text/plain", "\u{feff}пример\r\n例".as_bytes()), Ok(()));
    assert_eq!(check(&model, "application/json", b""), Ok(()));
    assert_eq!(check(&model, "image/png", &png(8_000, 1)), Ok(()));
    assert_eq!(check(&model, "application/pdf", PDF), Ok(()));
}

#[test]
fn a_file_that_would_spoil_every_later_request_is_refused_with_the_reason() {
    let model = SharedModel::new(ScriptedModel::new([])).context_tokens(100);
    let heavy = [png(1, 1), vec![0; 16 << 20]].concat();
    let cases: [(&str, &[u8], &str); 13] = [
        ("text/plain", b"caf\xe9", "not UTF-8"),
        ("text/plain", b"h\0i\0", "not UTF-8"),
        ("text/plain", &[b'a'; 1_000], "the window is 100"),
        ("image/jpeg", &png(1, 1), "holds image/png"),
        ("image/png", b"<html>Not found</html>", "not a PNG"),
        ("image/png", b"", "not a PNG"),
        ("image/png", &png(1, 1)[..30], "cut short"),
        ("image/png", &png(8_001, 1), "8001 by 1 pixels"),
        ("image/png", &heavy, "the limit is"),
        ("application/pdf", b"words", "not a PDF"),
        ("application/pdf", b"%PDF-1.4\n", "cut short"),
        ("application/pdf", b"%PDF-1.4\n<</Encrypt 5 0 R>>\n%%EOF", "encrypted"),
        ("application/zip", b"PK", "application/zip"),
    ];
    for (media_type, content, reason) in cases {
        let refusal = check(&model, media_type, content).unwrap_err();
        assert!(refusal.contains(reason), "{refusal} lacks {reason}");
    }
}

#[test]
fn a_text_only_model_refuses_images_and_pdfs_under_its_display_name() {
    let model = SharedModel::new(ScriptedModel::new([]).text_only()).named("local");
    let refusal = "The model local cannot read it: it is not set to take images.";
    assert_eq!(check(&model, "image/png", &png(1, 1)), Err(refusal.to_owned()));
    assert!(check(&model, "application/pdf", PDF).is_err());
}
