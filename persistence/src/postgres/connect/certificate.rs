//! What one X.509 certificate says: whom it names, what it may do, and who signed it.

use std::net::IpAddr;

use rustls::CertificateError;
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use x509_cert::der::asn1::AnyRef;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{self, Decode, Encode, Reader, SliceReader};
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{BasicConstraints, ExtendedKeyUsage, KeyUsage, SubjectAltName};
use x509_cert::spki::SubjectPublicKeyInfoRef;
use x509_cert::{TbsCertificate, Version};

/// The extensions that may be critical. Like libpq, Oda asks for no particular policy.
const UNDERSTOOD: [ObjectIdentifier; 10] = [
    rfc5280::ID_CE_BASIC_CONSTRAINTS,
    rfc5280::ID_CE_KEY_USAGE,
    rfc5280::ID_CE_EXT_KEY_USAGE,
    rfc5280::ID_CE_SUBJECT_ALT_NAME,
    rfc5280::ID_CE_NAME_CONSTRAINTS,
    rfc5280::ID_CE_CRL_DISTRIBUTION_POINTS,
    rfc5280::ID_CE_CERTIFICATE_POLICIES,
    rfc5280::ID_CE_POLICY_CONSTRAINTS,
    rfc5280::ID_CE_POLICY_MAPPINGS,
    rfc5280::ID_CE_INHIBIT_ANY_POLICY,
];

pub(super) type Algorithms = [&'static dyn SignatureVerificationAlgorithm];

#[derive(Debug)]
pub(super) struct Certificate {
    pub(super) encoded: CertificateDer<'static>,
    fields: TbsCertificate,
    signature: Vec<u8>,
}

impl Certificate {
    pub(super) fn parse(encoded: &CertificateDer<'_>) -> Result<Self, CertificateError> {
        let parsed = x509_cert::Certificate::from_der(encoded).map_err(malformed)?;
        Ok(Self {
            encoded: encoded.clone().into_owned(),
            fields: parsed.tbs_certificate,
            signature: parsed.signature.raw_bytes().into(),
        })
    }

    pub(super) fn is_self_issued(&self) -> bool {
        self.names_as_issuer(self)
    }

    pub(super) fn names_as_issuer(&self, other: &Self) -> bool {
        self.fields.issuer == other.fields.subject
    }

    pub(super) fn has_key_of(&self, other: &Self) -> bool {
        self.fields.subject_public_key_info == other.fields.subject_public_key_info
    }

    pub(super) fn constrains_names(&self) -> bool {
        let mut extensions = self.fields.extensions.iter().flatten();
        extensions.any(|extension| extension.extn_id == rfc5280::ID_CE_NAME_CONSTRAINTS)
    }

    pub(super) fn check_signed_by(
        &self,
        issuer: &Self,
        algorithms: &Algorithms,
    ) -> Result<(), CertificateError> {
        // The signature covers the first field as it was sent, not as it would be encoded again.
        let signed = contents(&self.encoded).and_then(|it| SliceReader::new(it)?.tlv_bytes());
        let id = self.fields.signature.to_der().map_err(malformed)?;
        let id = contents(&id).map_err(malformed)?;
        let named: Vec<_> =
            algorithms.iter().copied().filter(|it| *it.signature_alg_id() == *id).collect();
        let key = issuer.fields.subject_public_key_info.to_der().map_err(malformed)?;
        check_signature(&key, &named, signed.map_err(malformed)?, &self.signature)
    }

    /// Checks that a TLS server may present this certificate.
    pub(super) fn check_as_server(&self, now: UnixTime) -> Result<(), CertificateError> {
        self.check_usable(now)?;
        let fits =
            |it: KeyUsage| it.digital_signature() || it.key_encipherment() || it.key_agreement();
        if self.extension()?.is_none_or(fits) {
            Ok(())
        } else {
            Err(CertificateError::InvalidPurpose)
        }
    }

    /// Checks that it may head a chain that has `intermediates` between it and the server's.
    pub(super) fn check_as_authority(
        &self,
        is_root: bool,
        intermediates: usize,
        now: UnixTime,
    ) -> Result<(), CertificateError> {
        self.check_usable(now)?;
        let may_sign = self.extension::<KeyUsage>()?.map(|usage| usage.key_cert_sign());
        let is_authority = match self.extension::<BasicConstraints>()? {
            Some(it) => {
                it.ca && it.path_len_constraint.is_none_or(|most| intermediates <= most.into())
            }
            None => is_root && (self.fields.version == Version::V1 || may_sign.is_some()),
        };
        if is_authority && may_sign != Some(false) {
            Ok(())
        } else {
            Err(CertificateError::InvalidPurpose)
        }
    }

    /// The checks that every certificate of a chain must pass.
    fn check_usable(&self, now: UnixTime) -> Result<(), CertificateError> {
        let validity = self.fields.validity;
        let [not_before, not_after] = [validity.not_before, validity.not_after]
            .map(|time| UnixTime::since_unix_epoch(time.to_unix_duration()));
        let mut extensions = self.fields.extensions.iter().flatten();
        let purposes = self.extension::<ExtendedKeyUsage>()?;
        if now < not_before {
            Err(CertificateError::NotValidYetContext { time: now, not_before })
        } else if now > not_after {
            Err(CertificateError::ExpiredContext { time: now, not_after })
        } else if extensions.any(|it| it.critical && !UNDERSTOOD.contains(&it.extn_id)) {
            Err(CertificateError::UnhandledCriticalExtension)
        } else if purposes.is_some_and(|it| !it.0.contains(&rfc5280::ID_KP_SERVER_AUTH)) {
            Err(CertificateError::InvalidPurpose)
        } else {
            Ok(())
        }
    }

    /// libpq's rule: any alternative name may match, and so may the common name if there is no
    /// alternative name of the host's kind, which is a DNS name or an IP address.
    pub(super) fn check_name(&self, host: &ServerName<'_>) -> Result<(), CertificateError> {
        let is_address = matches!(host, ServerName::IpAddress(_));
        let (mut presented, mut has_same_kind) = (Vec::new(), false);
        for name in self.extension::<SubjectAltName>()?.into_iter().flat_map(|names| names.0) {
            match name {
                GeneralName::DnsName(name) => {
                    has_same_kind |= !is_address;
                    presented.push(name.to_string());
                }
                GeneralName::IpAddress(octets) => {
                    has_same_kind |= is_address;
                    let v4 = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from);
                    let address = v4.or(<[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from));
                    presented.extend(address.map(|address| address.to_string()));
                }
                _ => {}
            }
        }
        if !has_same_kind {
            let mut attributes = self.fields.subject.0.iter().flat_map(|part| part.0.iter());
            let common = attributes.find(|attribute| attribute.oid == rfc4519::CN);
            presented
                .extend(common.map(|it| String::from_utf8_lossy(it.value.value()).into_owned()));
        }
        if presented.iter().any(|pattern| name_matches(pattern, &host.to_str())) {
            return Ok(());
        }
        let presented = presented.iter().map(|name| name.escape_debug().to_string()).collect();
        Err(CertificateError::NotValidForNameContext { expected: host.to_owned(), presented })
    }

    fn extension<'a, T: Decode<'a> + AssociatedOid>(
        &'a self,
    ) -> Result<Option<T>, CertificateError> {
        Ok(self.fields.get().map_err(malformed)?.map(|(_critical, extension)| extension))
    }
}

/// A leading `*` stands for exactly one label.
fn name_matches(pattern: &str, host: &str) -> bool {
    let host = host.strip_suffix('.').unwrap_or(host);
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((_, rest))) => domain.eq_ignore_ascii_case(rest),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

/// The key in a certificate of any version.
pub(super) fn public_key(
    certificate: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    if let Ok(parsed) = ParsedCertificate::try_from(certificate) {
        return Ok(parsed.subject_public_key_info());
    }
    let key = Certificate::parse(certificate)?.fields.subject_public_key_info;
    Ok(key.to_der().map_err(malformed)?.into())
}

/// Checks a signature with whichever of `algorithms` is for this kind of key.
pub(super) fn check_signature(
    key: &[u8],
    algorithms: &Algorithms,
    message: &[u8],
    signature: &[u8],
) -> Result<(), CertificateError> {
    let key = SubjectPublicKeyInfoRef::from_der(key).map_err(malformed)?;
    let kind = key.algorithm.to_der().map_err(malformed)?;
    let kind = contents(&kind).map_err(malformed)?;
    let Some(algorithm) = algorithms.iter().find(|it| *it.public_key_alg_id() == *kind) else {
        #[allow(deprecated, reason = "its successors only add lists of raw bytes to the message")]
        return Err(CertificateError::UnsupportedSignatureAlgorithm);
    };
    algorithm
        .verify_signature(key.subject_public_key.raw_bytes(), message, signature)
        .map_err(|_| CertificateError::BadSignature)
}

/// A DER value without its tag and length.
fn contents(encoded: &[u8]) -> der::Result<&[u8]> {
    AnyRef::from_der(encoded).map(AnyRef::value)
}

fn malformed(_: der::Error) -> CertificateError {
    CertificateError::BadEncoding
}
