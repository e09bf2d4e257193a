//! Checking a server's certificate by libpq's rules.
//!
//! rustls's own verifier follows the web's rules, which refuse what the PostgreSQL manual tells
//! people to make: X.509 v1, a self-signed authority as the server, and a name only in the subject.

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, PeerMisbehaved, RootCertStore, SignatureScheme,
};

use super::certificate::{Algorithms, Certificate, check_signature, public_key};

/// How many issuers are tried for one server, which bounds the work that its chain can cause.
const MAX_ISSUERS_TRIED: usize = 64;

/// Checks as much of the server's certificate as the `sslmode` asks for.
#[derive(Debug)]
pub(super) struct Verifier {
    /// The contents of `sslrootcert`, or `None` if any certificate will do.
    pub(super) trusted: Option<Vec<Certificate>>,
    pub(super) checks_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

/// A depth-first search for a chain that ends at a trusted, self-signed certificate.
struct ChainSearch<'a> {
    trusted: &'a [Certificate],
    /// The other certificates that the server sent.
    sent: &'a [Certificate],
    algorithms: &'a Algorithms,
    now: UnixTime,
    tries_left: usize,
}

impl<'a> ChainSearch<'a> {
    fn is_root(&self, certificate: &Certificate) -> bool {
        certificate.is_self_issued()
            && self.trusted.iter().any(|it| it.encoded == certificate.encoded)
    }

    /// Completes a chain that starts with the server's certificate.
    fn complete(
        &mut self,
        chain: &[&'a Certificate],
    ) -> Result<Vec<&'a Certificate>, CertificateError> {
        let last = chain[chain.len() - 1];
        if self.is_root(last) {
            return Ok(chain.into());
        }
        let intermediates = chain[1..].iter().filter(|it| !it.is_self_issued()).count();
        let mut failure = CertificateError::UnknownIssuer;
        for issuer in self.trusted.iter().chain(self.sent).filter(|it| last.names_as_issuer(it)) {
            // This rules out loops, and a self-signed certificate that is not the trusted one.
            let is_repeat =
                chain.iter().any(|it| it.has_key_of(issuer) && last.names_as_issuer(it));
            if is_repeat || self.tries_left == 0 {
                continue;
            }
            self.tries_left -= 1;
            let completed = last
                .check_signed_by(issuer, self.algorithms)
                .and_then(|()| {
                    issuer.check_as_authority(self.is_root(issuer), intermediates, self.now)
                })
                .and_then(|()| self.complete(&[chain, &[issuer]].concat()));
            match completed {
                Ok(chain) => return Ok(chain),
                // Another authority with the same name is not the issuer.
                Err(CertificateError::BadSignature | CertificateError::UnknownIssuer) => {}
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

impl Verifier {
    /// Has rustls check a chain too, since it enforces name constraints. It does not apply them to
    /// the common name, so only alternative names count here.
    fn check_name_constraints(
        &self,
        chain: &[&Certificate],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        let [server, between @ .., root] = chain else { return Ok(()) };
        let server = ParsedCertificate::try_from(&server.encoded)?;
        let between: Vec<_> = between.iter().map(|it| it.encoded.clone()).collect();
        let mut roots = RootCertStore::empty();
        roots.add(root.encoded.clone())?;
        verify_server_cert_signed_by_trust_anchor(
            &server,
            &roots,
            &between,
            now,
            self.algorithms.all,
        )?;
        if self.checks_name { verify_server_name(&server, name) } else { Ok(()) }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        sent: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let server = Certificate::parse(certificate)?;
        let sent: Vec<_> = sent.iter().filter_map(|it| Certificate::parse(it).ok()).collect();
        let algorithms = self.algorithms.all;
        let mut search =
            ChainSearch { trusted, sent: &sent, algorithms, now, tries_left: MAX_ISSUERS_TRIED };
        let chain = search.complete(&[&server])?;
        server.check_as_server(now)?;
        if chain[1..].iter().any(|authority| authority.constrains_names()) {
            self.check_name_constraints(&chain, name, now)?;
        }
        if self.checks_name {
            server.check_name(name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let offered = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let (_, algorithms) =
            offered.ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
        check_signature(&public_key(certificate)?, algorithms, message, signed.signature())?;
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature_with_raw_key(
            message,
            &public_key(certificate)?,
            signed,
            &self.algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
