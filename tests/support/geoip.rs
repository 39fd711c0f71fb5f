//! Writes a small IPv4 database in MaxMind's format.

use std::net::Ipv4Addr;

const STRING: u8 = 2;
const UINT16: u8 = 5;
const UINT32: u8 = 6;
const MAP: u8 = 7;

#[derive(Clone, Copy)]
enum Branch {
    Nothing,
    Node(usize),
    Data(usize),
}

/// Each row is a network, its country and its ASN. No two networks overlap.
pub fn database(rows: &[(&str, &str, u32)]) -> Vec<u8> {
    let mut nodes = vec![[Branch::Nothing; 2]];
    let mut data = Vec::new();
    for (network, country, asn) in rows {
        let (address, length) = network.split_once('/').unwrap();
        let bit = |depth: u32| (address.parse::<Ipv4Addr>().unwrap().to_bits() >> (31 - depth) & 1) as usize;
        let last = length.parse::<u32>().unwrap() - 1;
        let mut node = 0;
        for depth in 0..last {
            if let Branch::Node(next) = nodes[node][bit(depth)] {
                node = next;
            } else {
                nodes[node][bit(depth)] = Branch::Node(nodes.len());
                node = nodes.len();
                nodes.push([Branch::Nothing; 2]);
            }
        }
        nodes[node][bit(last)] = Branch::Data(data.len());
        let country = map(&[("iso_code", field(STRING, country.as_bytes()))]);
        data.extend(map(&[
            ("country", country),
            ("autonomous_system_number", field(UINT32, &asn.to_be_bytes())),
        ]));
    }
    let record = |branch: &Branch| match branch {
        Branch::Nothing => nodes.len(),
        Branch::Node(next) => *next,
        Branch::Data(offset) => nodes.len() + 16 + offset,
    };
    let tree =
        Vec::from_iter(nodes.as_flattened().iter().flat_map(|branch| (record(branch) as u32).to_be_bytes()));
    let metadata = map(&[
        ("node_count", field(UINT32, &(nodes.len() as u32).to_be_bytes())),
        ("record_size", field(UINT16, &[32])),
        ("ip_version", field(UINT16, &[4])),
        ("database_type", field(STRING, b"Test")),
        // An empty array and a 64-bit 1, whose types take a second byte.
        ("languages", vec![0, 4]),
        ("build_epoch", vec![1, 2, 1]),
        ("binary_format_major_version", field(UINT16, &[2])),
        ("binary_format_minor_version", field(UINT16, &[])),
        ("description", map(&[])),
    ]);
    [&tree[..], &[0; 16], &data, b"\xab\xcd\xefMaxMind.com", &metadata].concat()
}

fn field(kind: u8, bytes: &[u8]) -> Vec<u8> {
    [&[kind << 5 | bytes.len() as u8], bytes].concat()
}

fn map(fields: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let pairs =
        fields.iter().flat_map(|(name, value)| [field(STRING, name.as_bytes()), value.clone()].concat());
    [MAP << 5 | fields.len() as u8].into_iter().chain(pairs).collect()
}
