//! The names in a client's certificate.

use std::net::IpAddr;

use x509_cert::{
    der::{Decode, Tag, Tagged, oid::db::rfc4519::CN},
    ext::pkix::{SubjectAltName, name::GeneralName},
    name::Name,
};

pub struct Certificate(Box<x509_cert::TbsCertificate>);

/// Which part of a certificate is the user's name.
#[derive(Clone, Debug, Default)]
pub struct LoginFrom {
    /// `distinguished_name`, unless it is `common_name` or `subject_alternative_name`.
    pub part: &'static str,
    /// `dns`, unless it is `ip`, `email` or `uri`.
    pub alternative_type: &'static str,
    pub alternative_index: usize,
}

/// RFC 4514, with RabbitMQ's word for an email address.
fn spelled(name: &Name) -> String {
    let parts = name.0.iter().rev().map(|part| match part.to_string() {
        text if text.starts_with("EMAIL=") => text.replacen("EMAIL=", "EMAILADDRESS=", 1),
        text => text,
    });
    parts.collect::<Vec<_>>().join(",")
}

impl Certificate {
    pub fn parse(der: &[u8]) -> Option<Self> {
        x509_cert::Certificate::from_der(der).ok().map(|whole| Self(whole.tbs_certificate.into()))
    }

    pub fn subject(&self) -> String {
        spelled(&self.0.subject)
    }

    pub fn issuer(&self) -> String {
        spelled(&self.0.issuer)
    }

    pub fn expiry(&self) -> std::time::SystemTime {
        std::time::SystemTime::UNIX_EPOCH + self.0.validity.not_after.to_unix_duration()
    }

    pub fn validity(&self) -> String {
        format!("{} - {}", self.0.validity.not_before, self.0.validity.not_after)
    }

    pub fn user(&self, from: &LoginFrom) -> Option<String> {
        match from.part {
            "common_name" => self.common_name(),
            "subject_alternative_name" => self.alternative_name(from),
            _ => Some(self.subject()),
        }
    }

    /// Several are joined by commas, as in RabbitMQ.
    fn common_name(&self) -> Option<String> {
        let values = self.0.subject.0.iter().flat_map(|part| part.0.iter()).filter(|pair| pair.oid == CN);
        let texts = values.map(|pair| match pair.value.tag() {
            Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::TeletexString => {
                str::from_utf8(pair.value.value()).ok()
            }
            _ => None,
        });
        Some(texts.collect::<Option<Vec<_>>>()?.join(",")).filter(|name| !name.is_empty())
    }

    fn alternative_name(&self, from: &LoginFrom) -> Option<String> {
        let (_, SubjectAltName(names)) = self.0.get().ok()??;
        let mut of_type = names.iter().filter_map(|name| match (from.alternative_type, name) {
            ("" | "dns", GeneralName::DnsName(text))
            | ("email", GeneralName::Rfc822Name(text))
            | ("uri", GeneralName::UniformResourceIdentifier(text)) => Some(text.to_string()),
            ("ip", GeneralName::IpAddress(octets)) => {
                let long = || <[u8; 16]>::try_from(octets.as_bytes()).map(IpAddr::from);
                let address = <[u8; 4]>::try_from(octets.as_bytes()).map(IpAddr::from).or_else(|_| long());
                address.ok().map(|address| address.to_string())
            }
            _ => None,
        });
        of_type.nth(from.alternative_index)
    }
}
