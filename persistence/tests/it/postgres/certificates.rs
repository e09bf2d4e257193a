//! Certificates made as the PostgreSQL manual makes them, with `psql` as the judge.

use std::fs;

use tempfile::TempDir;

use super::*;

const HOST: &str = "db.example.test";
const AUTHORITY: &str = "-extfile /etc/ssl/openssl.cnf -extensions v3_ca";

/// A server that takes only TLS, and a folder of `NAME.crt` and `NAME.key` files.
struct Site {
    server: TestPostgres,
    dir: TempDir,
}

impl Site {
    /// Starts with an authority named `root`.
    fn new() -> Self {
        let site = Self { server: TestPostgres::start(), dir: tempfile::tempdir().unwrap() };
        site.server.sql("ALTER SYSTEM SET ssl = on");
        site.allow("hostssl all all 127.0.0.1/32 scram-sha-256");
        site.issue("root", "root", "root", AUTHORITY);
        site
    }

    /// Takes effect at the next `serve`.
    fn allow(&self, rule: &str) {
        self.server.write("data/pg_hba.conf", rule);
    }

    fn openssl(&self, arguments: &str) {
        let mut openssl = Command::new("openssl");
        let output = openssl.args(arguments.split_whitespace()).current_dir(&self.dir).output();
        assert!(output.as_ref().unwrap().status.success(), "{output:?}");
    }

    fn self_sign(&self, name: &str, more: &str) {
        self.openssl(&format!(
            "req -new -x509 -days 365 -nodes -text -out {name}.crt -subj /CN={HOST} {more}"
        ));
    }

    /// With no extensions, OpenSSL before 3.2 makes this an X.509 v1 certificate.
    fn issue(&self, name: &str, common_name: &str, issuer: &str, more: &str) {
        self.openssl(&format!(
            "req -new -nodes -text -out {name}.csr -keyout {name}.key -subj /CN={common_name}"
        ));
        let signer = if issuer == name {
            format!("-signkey {name}.key")
        } else {
            format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial")
        };
        self.openssl(&format!(
            "x509 -req -in {name}.csr -text -days 365 {signer} -out {name}.crt {more}"
        ));
    }

    /// The arguments that add these extensions.
    fn extensions(&self, lines: &str) -> &'static str {
        fs::write(self.dir.path().join("extensions"), lines).unwrap();
        "-extfile extensions"
    }

    fn path(&self, file: &str) -> String {
        self.dir.path().join(file).display().to_string()
    }

    fn bundle(&self, names: &[&str]) -> String {
        names
            .iter()
            .map(|name| fs::read_to_string(self.path(&format!("{name}.crt"))).unwrap())
            .collect()
    }

    /// Restarts the server with a chain whose first certificate is its own.
    fn serve(&self, chain: &[&str]) {
        let key = fs::read(self.path(&format!("{}.key", chain[0]))).unwrap();
        self.server.write("data/server.crt", self.bundle(chain));
        self.server.write("data/server.key", key);
        self.server.stop();
        self.server.resume();
    }

    fn url(&self, host: &str, query: &str) -> String {
        format!("{}?hostaddr=127.0.0.1&{query}", self.server.url().replace("127.0.0.1", host))
    }

    fn trusting(&self, root: &str, mode: &str, host: &str) -> String {
        self.url(host, &format!("sslmode={mode}&sslrootcert={}.crt", self.path(root)))
    }

    fn full(&self, root: &str) -> String {
        self.trusting(root, "verify-full", HOST)
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn a_self_signed_certificate_can_be_pinned_and_no_other_passes_for_it() {
    let site = Site::new();
    site.self_sign("server", "-keyout server.key");
    site.self_sign("namesake", "-keyout namesake.key");
    site.self_sign("reissued", "-key server.key");
    site.self_sign("curve", "-keyout curve.key -newkey ec -pkeyopt ec_paramgen_curve:P-384");
    site.issue("v1", HOST, "v1", "");
    site.serve(&["server"]);
    for mode in ["prefer", "require", "verify-ca", "verify-full"] {
        both_take(&site.trusting("server", mode, HOST)).await;
        both_refuse(&site.trusting("namesake", mode, HOST), "UnknownIssuer").await;
    }
    both_refuse(&site.full("reissued"), "UnknownIssuer").await;
    both_take(&site.trusting("server", "verify-ca", "other.test")).await;
    both_refuse(&site.trusting("server", "verify-full", "other.test"), "not valid for name").await;
    for name in ["curve", "v1"] {
        site.serve(&[name]);
        both_take(&site.full(name)).await;
        both_take(&(site.full(name) + "&ssl_max_protocol_version=TLSv1.2")).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn the_manuals_leaf_is_taken_under_every_mode_and_only_from_its_root() {
    let site = Site::new();
    site.issue("server", HOST, "root", "");
    site.issue("namesake", "root", "namesake", AUTHORITY);
    site.serve(&["server"]);
    for query in ["", "sslmode=allow", "sslmode=require", "ssl=true", "requiressl=1", "sslsni=0"] {
        both_take(&site.url(HOST, query)).await;
    }
    both_take(&site.url("", "sslmode=require&channel_binding=require")).await;
    both_take(&(site.full("root") + "&ssl_max_protocol_version=TLSv1.2")).await;
    both_refuse(&site.full("namesake"), "UnknownIssuer").await;
    both_refuse(&site.full("server"), "UnknownIssuer").await;
    both_refuse(&site.trusting("root", "verify-full", ""), "needs a host").await;
    fs::write(
        site.path("both.crt"),
        format!("\u{feff}{}", site.bundle(&["root", "namesake"]).replace('\n', "\r\n")),
    )
    .unwrap();
    both_take(&site.full("both")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn a_chain_must_reach_the_root_through_authorities() {
    let site = Site::new();
    site.issue("middle", "middle", "root", AUTHORITY);
    site.issue("server", HOST, "middle", "");
    for chain in [&["server", "middle"][..], &["server", "root", "middle"]] {
        site.serve(chain);
        both_take(&site.full("root")).await;
    }
    both_refuse(&site.full("middle"), "self-signed root").await;
    site.serve(&["server"]);
    both_refuse(&site.full("root"), "UnknownIssuer").await;
    fs::write(site.path("both.crt"), site.bundle(&["middle", "root"])).unwrap();
    both_take(&site.full("both")).await;

    for lines in
        ["", "basicConstraints=CA:FALSE", "basicConstraints=CA:TRUE\nkeyUsage=digitalSignature"]
    {
        site.issue(
            "middle",
            "middle",
            "root",
            if lines.is_empty() { "" } else { site.extensions(lines) },
        );
        site.issue("server", HOST, "middle", "");
        site.serve(&["server", "middle"]);
        both_refuse(&site.full("root"), "InvalidPurpose").await;
    }
    site.issue("short", "short", "short", site.extensions("basicConstraints=CA:TRUE,pathlen:0"));
    site.issue("middle", "middle", "short", AUTHORITY);
    site.issue("server", HOST, "middle", "");
    site.serve(&["server", "middle"]);
    both_refuse(&site.full("short"), "InvalidPurpose").await;

    site.issue("v1", "v1", "v1", "");
    site.issue("server", HOST, "v1", "");
    site.serve(&["server"]);
    both_take(&site.full("v1")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn an_expired_certificate_is_refused_wherever_it_is_in_the_chain() {
    let site = Site::new();
    let expired = format!("{AUTHORITY} -days 0");
    site.issue("old", HOST, "root", "-days 0");
    site.issue("old-pin", HOST, "old-pin", &expired);
    site.issue("old-root", "old-root", "old-root", &expired);
    site.issue("old-middle", "old-middle", "root", &expired);
    site.issue("a", HOST, "old-root", "");
    site.issue("b", HOST, "old-middle", "");
    // They are valid until the end of the second in which they were made.
    tokio::time::sleep(Duration::from_secs(1)).await;
    for (chain, root) in [
        (&["old"][..], "root"),
        (&["old-pin"], "old-pin"),
        (&["a"], "old-root"),
        (&["b", "old-middle"], "root"),
    ] {
        site.serve(chain);
        both_refuse(&site.trusting(root, "verify-ca", HOST), "expired").await;
    }
    both_take(&site.url(HOST, "sslmode=require")).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn names_match_as_in_libpq() {
    let site = Site::new();
    let cases: [(&str, &str, &[&str], &[&str]); 5] = [
        ("*.example.test", "", &["DB.Example.test"], &["example.test", "a.db.example.test"]),
        (HOST, "DNS:other.test", &["other.test"], &[HOST, "127.0.0.1"]),
        (HOST, "IP:127.0.0.1", &[HOST, "127.0.0.1"], &["127.0.0.2"]),
        ("127.0.0.1", "DNS:127.0.0.2", &["127.0.0.1", "127.0.0.2"], &[HOST]),
        ("127.0.0.1", "IP:::1", &["[::1]"], &["127.0.0.1"]),
    ];
    for (common_name, others, right, wrong) in cases {
        let more = if others.is_empty() {
            ""
        } else {
            site.extensions(&format!("subjectAltName={others}"))
        };
        site.issue("server", common_name, "root", more);
        site.serve(&["server"]);
        for host in right {
            both_take(&site.trusting("root", "verify-full", host)).await;
        }
        for host in wrong {
            both_refuse(&site.trusting("root", "verify-full", host), "not valid for name").await;
        }
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn the_limits_that_certificates_carry_are_kept() {
    let site = Site::new();
    for (lines, why) in [
        ("extendedKeyUsage=clientAuth", "InvalidPurpose"),
        ("keyUsage=cRLSign", "InvalidPurpose"),
        ("1.2.3.4=critical,ASN1:NULL", "UnhandledCriticalExtension"),
    ] {
        site.issue("server", HOST, "root", site.extensions(lines));
        site.serve(&["server"]);
        both_refuse(&site.full("root"), why).await;
    }
    let lines = "basicConstraints=CA:TRUE\nnameConstraints=critical,permitted;DNS:example.test";
    site.issue("narrow", "narrow", "root", site.extensions(lines));
    site.issue("inside", HOST, "narrow", site.extensions(&format!("subjectAltName=DNS:{HOST}")));
    site.issue("outside", "x", "narrow", site.extensions("subjectAltName=DNS:other.test"));
    site.issue("common", "other.test", "narrow", site.extensions("basicConstraints=CA:FALSE"));
    site.serve(&["inside", "narrow"]);
    both_take(&site.full("root")).await;
    for name in ["outside", "common"] {
        site.serve(&[name, "narrow"]);
        both_refuse(&site.trusting("root", "verify-full", "other.test"), "certificate").await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn a_client_signs_in_with_the_manuals_certificate() {
    let site = Site::new();
    site.issue("server", HOST, "root", "");
    site.issue("client", "oda", "root", "");
    site.server.write("data/root.crt", site.bundle(&["root"]));
    site.server.sql("ALTER SYSTEM SET ssl_ca_file = 'root.crt'");
    site.allow("hostssl all all 127.0.0.1/32 cert");
    site.serve(&["server"]);
    site.openssl("pkey -in client.key -out locked.key -aes128 -passout pass:hunter2");
    let with = |key| {
        format!(
            "{}&sslcert={}&sslkey={}",
            site.full("root"),
            site.path("client.crt"),
            site.path(key)
        )
    };
    both_take(&with("client.key")).await;
    both_refuse(&site.full("root"), "client certificate").await;
    both_refuse(&with("server.key"), "not the key of sslcert").await;
    assert!(
        refusal(&(with("client.key") + "&sslcertmode=disable"))
            .await
            .contains("client certificate")
    );
    let locked = refusal(&(with("locked.key") + "&sslpassword=hunter2")).await;
    assert!(locked.contains("sslpassword is not supported") && !locked.contains("hunter2"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl"]
async fn tls_is_given_up_only_where_it_was_merely_preferred() {
    let site = Site::new();
    site.issue("server", HOST, "root", "");
    site.self_sign("stranger", "-keyout stranger.key");
    site.server.sql("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'");
    site.allow("hostnossl all all 127.0.0.1/32 scram-sha-256");
    site.serve(&["server"]);
    both_take(&site.url(HOST, "")).await;
    both_take(&site.url(HOST, "ssl_min_protocol_version=TLSv1.3")).await;
    both_refuse(&site.url(HOST, "sslmode=require"), "pg_hba.conf").await;
    both_refuse(&site.url(HOST, "channel_binding=require"), "channel binding").await;
    both_refuse(&site.url(HOST, "sslmode=require&ssl_min_protocol_version=TLSv1.3"), "TLS").await;
    // Here psql goes on without TLS.
    assert!(refusal(&site.trusting("stranger", "prefer", HOST)).await.contains("UnknownIssuer"));
}
