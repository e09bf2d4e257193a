//! libpq's connection options: each works, is harmless, or is refused by name.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::*;

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_options_that_psql_takes_are_taken() {
    let server = TestPostgres::start();
    for query in [
        "target_session_attrs=primary&gssencmode=disable&keepalives_count=3",
        "target_session_attrs=prefer-standby&gssencmode=prefer&krbsrvname=x&gsslib=gssapi",
        "keepalives=1&keepalives_idle=30&keepalives_interval=5&tcp_user_timeout=9000",
        "keepalives=0&connect_timeout=0&client_encoding=LATIN1&replication=false",
        "sslcompression=1&sslpassword=x&sslcert=&sslcrl=&requiressl=0&channel_binding=disable",
        "ssl_min_protocol_version=TLSv1&application_name=me@example.test",
        "sslmode=require&sslmode=disable&sslrootcert=/missing",
    ] {
        both_take(&format!("{}?{query}", server.url())).await;
    }
    let port = server.port();
    both_take(&format!("postgresql://:1/x?host=127.0.0.1&port={port}&user=oda&password=test%2Dpassword&dbname=postgres")).await;
    for query in ["ssl=true", "requiressl=1", "ssl%6dode=require"] {
        both_refuse(&format!("{}?{query}", server.url()), "does not support TLS").await;
    }

    server.sql("CREATE SCHEMA mine");
    let query =
        "fallback_application_name=spare&options=-c%20search_path%3Dmine&load_balance_hosts=random";
    let _store = PostgresStore::connect(&format!("{}?{query}", server.url())).await.unwrap();
    assert_eq!(server.sql("SELECT count(*) FROM mine.oda_nodes"), "1");
    assert_ne!(
        server.sql("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'spare'"),
        "0"
    );
}

#[tokio::test]
async fn an_option_that_cannot_be_honoured_is_refused_by_name() {
    for option in [
        "gssencmode=require",
        "target_session_attrs=standby",
        "target_session_attrs=read-only",
        "sslcrl=/hunter2",
        "sslcrldir=/hunter2",
        "sslcertmode=require",
        "sslnegotiation=direct",
        "sslkeylogfile=/hunter2",
        "ssl_max_protocol_version=TLSv1.1",
        "ssl_min_protocol_version=hunter2",
        "sslmode=",
        "requirepeer=hunter2",
        "require_auth=scram-sha-256",
        "min_protocol_version=3.2",
        "replication=database",
        "service=hunter2",
        "scram_client_key=hunter2",
        "oauth_client_secret=hunter2",
        "channel_binding=hunter2",
        "keepalives_count=hunter2",
        "hostaddr=hunter2",
        "port=1,2",
        "sslmod=hunter2",
    ] {
        let refusal =
            refusal(&format!("postgres://oda:hunter2@127.0.0.1:0/oda?port=1&{option}")).await;
        let (name, _) = option.split_once('=').unwrap();
        assert!(refusal.contains("URL") && refusal.contains(name), "{option}: {refusal}");
        assert!(!refusal.contains("hunter2"), "{refusal}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_misplaced_password_is_never_shown() {
    let server = TestPostgres::start();
    let (url, port) = (server.url(), server.port());
    for url in [
        format!("{url}?password=a&hunter2=b"),
        format!("{url}?hunter2"),
        format!("{url}&password=hunter2"),
        format!("{url}?user=oda;password=hunter2"),
        format!("postgres://oda:1?hunter2=b@127.0.0.1:{port}/postgres"),
        format!("postgres://oda:1/hunter2@127.0.0.1:{port}/postgres"),
    ] {
        let refusal = refusal(&url).await;
        assert!(refusal.contains("password") && !refusal.contains("hunter2"), "{refusal}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_password_file_gives_the_first_password_that_matches() {
    let (server, dir) = (TestPostgres::start(), tempfile::tempdir().unwrap());
    let (path, port) = (dir.path().join("passwords"), server.port());
    server.sql(r"ALTER ROLE oda PASSWORD 'a:b\c'");
    let lines =
        format!("#*:*:*:*:no\r\n*:1:*:*:no\r\n127.0.0.1:{port}:*:oda:a\\:b\\\\c\r\n*:*:*:*:no");
    fs::write(&path, lines).unwrap();
    let url = format!("postgres://oda@127.0.0.1:{port}/postgres?passfile={}", path.display());
    fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
    both_take(&url).await;
    both_refuse(&format!("{url}&password=wrong"), "authentication failed").await;
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    both_refuse(&url, "chmod 600").await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_unix_socket_needs_no_tls() {
    let server = TestPostgres::start();
    let folder = server.write("marker", "").parent().unwrap().display().to_string();
    server.sql(&format!("ALTER SYSTEM SET unix_socket_directories = '{folder}'"));
    server.stop();
    server.resume();
    both_take(&server.url().replace("127.0.0.1", &folder.replace('/', "%2F"))).await;
    both_take(&format!("{}?host={folder}&sslmode=require", server.url())).await;
}
