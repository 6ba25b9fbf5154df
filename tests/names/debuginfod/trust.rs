//! HTTPS certificates and IMA signatures.

use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::*;

const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";

/// Makes `NAME.key` and `NAME.pem`.
fn certify(scratch: &Scratch, name: &str, flags: &str) {
    scratch.ok(&format!(
        "openssl req -x509 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem {flags}"
    ));
}

#[test]
#[ignore = "needs openssl"]
fn https_trusts_the_systems_certificates_and_no_others() {
    let (scratch, debuginfo) = prepared();
    certify(&scratch, "authority", P256);
    certify(&scratch, "stranger", P256);
    let signed = "-CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE";
    let flags = format!("{P256} {signed} -addext subjectAltName=IP:127.0.0.1");
    certify(&scratch, "server", &flags);
    #[allow(deprecated)]
    let crypto = Arc::new(rustls::crypto::ring::default_provider());
    let config = rustls::ServerConfig::builder_with_provider(crypto)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_slice(&scratch.read("server.pem")).unwrap()],
            PrivateKeyDer::from_pem_slice(&scratch.read("server.key")).unwrap(),
        );
    let responses = vec![("debuginfo", offer("", &debuginfo))];
    let mock = Mock::serving(Some(Arc::new(config.unwrap())), responses);
    for variables in ["", "SSL_CERT_FILE=stranger.pem", "SSL_CERT_FILE=/dev/null"] {
        assert_refused(&scratch, &mock.url, variables, "certificate");
    }
    assert_eq!(mock.requests().len(), 0);
    report(&scratch, &mock.url, "SSL_CERT_FILE=authority.pem", true);
}

#[test]
fn without_certificates_ima_enforcing_uses_no_file() {
    let (scratch, debuginfo) = prepared();
    scratch.ok(&format!(
        "install -D debuginfo .cache/debuginfod_client/{ID}/debuginfo"
    ));
    let url = Mock::sending(offer("", &debuginfo)).url;
    let enforced = format!("ima:enforcing {url} ima:ignore");
    assert_refused(&scratch, &enforced, "", "DEBUGINFOD_IMA_CERT_PATH");
    assert!(!scratch.path(".debug").exists());
    report(
        &scratch,
        &format!("ima:enforcing ima:ignore {url}"),
        "",
        true,
    );
}

#[test]
#[ignore = "needs openssl and evmctl"]
fn ima_enforcing_takes_only_what_a_trusted_key_has_signed() {
    const TRUST: &str = "DEBUGINFOD_IMA_CERT_PATH=absent:keys";
    let (scratch, debuginfo) = prepared();
    let sign = |key: &str, hash: &str| {
        let hex = scratch.ok(&format!(
            "evmctl ima_sign -n --sigfile -a {hash} --key {key}.key debuginfo >&2
             od -An -v -tx1 debuginfo.sig | tr -d ' \\n'"
        ));
        format!("X-DEBUGINFOD-IMASIGNATURE: {hex}\r\n")
    };
    let enforcing = |header: &str, file: &[u8]| {
        format!("ima:enforcing {}", Mock::sending(offer(header, file)).url)
    };
    certify(&scratch, "p256", P256);
    certify(&scratch, "p384", &P256.replace("256", "384"));
    certify(&scratch, "rsa", "-newkey rsa:2048");
    certify(&scratch, "stranger", P256);
    scratch.ok("mkdir keys; cp p384.pem keys; echo damaged > keys/other.crt
                openssl x509 -in p256.pem -outform der -out keys/p256.der
                openssl pkey -in rsa.key -pubout -out keys/rsa.pem");

    let (good, longer) = (sign("p256", "sha256"), [&debuginfo[..], b"!"].concat());
    for (header, file, why) in [
        ("", &debuginfo, "no signature"),
        (&sign("stranger", "sha256"), &debuginfo, "no certificate"),
        (&good, &longer, "no certificate"),
        (&sign("p256", "sha512"), &debuginfo, "SHA-256"),
        (
            "X-DEBUGINFOD-IMASIGNATURE: 030204\r\n",
            &debuginfo,
            "SHA-256",
        ),
    ] {
        assert_refused(&scratch, &enforcing(header, file), TRUST, why);
    }
    assert!(!scratch.path(".debug").exists());
    for key in ["p256", "p384", "rsa"] {
        report(
            &scratch,
            &enforcing(&sign(key, "sha256"), &debuginfo),
            TRUST,
            true,
        );
        scratch.ok("rm -r .debug");
    }

    let (folder, unsigned) = (
        format!(".cache/debuginfod_client/{ID}"),
        enforcing("", &debuginfo),
    );
    scratch.ok(&format!("install -D debuginfo {folder}/debuginfo"));
    report(&scratch, &unsigned, TRUST, false);
    scratch.write(&format!("{folder}/hdr-debuginfo"), good);
    report(&scratch, &unsigned, TRUST, true);
    scratch.write(&format!("{folder}/debuginfo"), longer);
    report(&scratch, &unsigned, TRUST, false);
}
