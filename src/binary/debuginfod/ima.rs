//! Verifies the IMA signatures with which Fedora and its relatives sign each file of a package.

use std::fs::File;
use std::path::PathBuf;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, SubjectPublicKeyInfoDer};
use webpki::ring::{ECDSA_P256_SHA256, ECDSA_P384_SHA256, RSA_PKCS1_2048_8192_SHA256};

use crate::binary::cache::children;
use crate::binary::{Contents, open_regular};

/// Holds the file's `security.ima` attribute, in hexadecimal.
pub(super) const SIGNATURE_HEADER: &str = "x-debuginfod-imasignature";
/// The kernel's `signature_v2_hdr` starts with `EVM_IMA_XATTR_DIGSIG`, 2 and `HASH_ALGO_SHA256`.
const V2_SHA256: [u8; 3] = [3, 2, 4];
const KEY_FILE_ENDINGS: [&str; 5] = ["der", "pem", "crt", "cer", "cert"];

#[derive(Debug, thiserror::Error)]
pub(super) enum Refusal {
    #[error("DEBUGINFOD_IMA_CERT_PATH names no folder with certificates")]
    NoKeys,
    #[error("it has no signature")]
    Unsigned,
    #[error("its signature is not one of IMA's version 2 with SHA-256")]
    Unsupported,
    #[error("no certificate in DEBUGINFOD_IMA_CERT_PATH verifies its signature")]
    Invalid,
}

#[derive(Debug)]
pub(super) struct Keys(Vec<Key>);

#[derive(Debug)]
struct Key {
    public: SubjectPublicKeyInfoDer<'static>,
    /// Empty for a bare key.
    certificate: Vec<u8>,
}

impl Keys {
    pub fn load(folders: &[PathBuf]) -> Self {
        let paths = folders.iter().flat_map(|folder| children(folder));
        let has_ending = |path: &PathBuf| {
            (path.extension()).is_some_and(|it| KEY_FILE_ENDINGS.iter().any(|known| it == *known))
        };
        let keys = paths.filter(has_ending).filter_map(|path| {
            let contents = Contents::map(&open_regular(&path).ok()?).ok()?;
            Key::parse(&contents)
        });
        Self(keys.collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn verify(&self, file: &File, hex: &str) -> Result<(), Refusal> {
        let bytes = decode_hex(hex).ok_or(Refusal::Unsupported)?;
        // The key's id and the signature's length follow.
        let Some(&[a, b, c, d, _, _, ref signature @ ..]) = bytes.strip_prefix(&V2_SHA256) else {
            return Err(Refusal::Unsupported);
        };
        let contents = Contents::map(file).map_err(|_| Refusal::Invalid)?;
        // Each try hashes the whole file, so a certificate that holds the key's id goes first.
        let mut keys = Vec::from_iter(&self.0);
        keys.sort_by_key(|key| memchr::memmem::find(&key.certificate, &[a, b, c, d]).is_none());
        let is_signed = keys.iter().any(|key| key.signed(&contents, signature));
        is_signed.then_some(()).ok_or(Refusal::Invalid)
    }
}

impl Key {
    /// A certificate in DER or PEM, or a public key in PEM.
    fn parse(bytes: &[u8]) -> Option<Self> {
        if let Ok(public) = SubjectPublicKeyInfoDer::from_pem_slice(bytes) {
            let certificate = Vec::new();
            return Some(Self {
                public,
                certificate,
            });
        }
        let certificate = CertificateDer::from_pem_slice(bytes).unwrap_or(bytes.into());
        let anchor = webpki::anchor_from_trusted_cert(&certificate).ok()?;
        Some(Self {
            public: webpki::spki_for_anchor(&anchor),
            certificate: certificate.to_vec(),
        })
    }

    fn signed(&self, contents: &[u8], signature: &[u8]) -> bool {
        let algorithms = [
            ECDSA_P256_SHA256,
            ECDSA_P384_SHA256,
            RSA_PKCS1_2048_8192_SHA256,
        ];
        webpki::RawPublicKeyEntity::try_from(&self.public).is_ok_and(|key| {
            (algorithms.iter()).any(|it| key.verify_signature(*it, contents, signature).is_ok())
        })
    }
}

fn decode_hex(hex: &str) -> Option<Vec<u8>> {
    let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
    (0..hex.len()).step_by(2).map(byte).collect()
}
