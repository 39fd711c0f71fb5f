//! What a refusal's status is called, in HTTP and in gRPC.

const INVALID_ARGUMENT: u8 = 3;
const DEADLINE_EXCEEDED: u8 = 4;
const NOT_FOUND: u8 = 5;
const PERMISSION_DENIED: u8 = 7;
pub const RESOURCE_EXHAUSTED: u8 = 8;
const UNAVAILABLE: u8 = 14;
const UNAUTHENTICATED: u8 = 16;

/// The title and the gRPC code of `status`. The title is its registered phrase, as RFC 9457 asks, or else that of its
/// class.
pub fn title_and_grpc_status(status: u16) -> (&'static str, u8) {
    match status {
        400 => ("Bad Request", INVALID_ARGUMENT),
        401 => ("Unauthorized", UNAUTHENTICATED),
        402 => ("Payment Required", PERMISSION_DENIED),
        403 => ("Forbidden", PERMISSION_DENIED),
        404 => ("Not Found", NOT_FOUND),
        405 => ("Method Not Allowed", PERMISSION_DENIED),
        406 => ("Not Acceptable", PERMISSION_DENIED),
        407 => ("Proxy Authentication Required", PERMISSION_DENIED),
        408 => ("Request Timeout", DEADLINE_EXCEEDED),
        409 => ("Conflict", PERMISSION_DENIED),
        410 => ("Gone", NOT_FOUND),
        411 => ("Length Required", PERMISSION_DENIED),
        412 => ("Precondition Failed", PERMISSION_DENIED),
        413 => ("Content Too Large", RESOURCE_EXHAUSTED),
        414 => ("URI Too Long", INVALID_ARGUMENT),
        415 => ("Unsupported Media Type", INVALID_ARGUMENT),
        416 => ("Range Not Satisfiable", PERMISSION_DENIED),
        417 => ("Expectation Failed", PERMISSION_DENIED),
        418 => ("I'm a teapot", PERMISSION_DENIED),
        421 => ("Misdirected Request", PERMISSION_DENIED),
        422 => ("Unprocessable Content", INVALID_ARGUMENT),
        423 => ("Locked", PERMISSION_DENIED),
        424 => ("Failed Dependency", PERMISSION_DENIED),
        425 => ("Too Early", PERMISSION_DENIED),
        426 => ("Upgrade Required", PERMISSION_DENIED),
        428 => ("Precondition Required", PERMISSION_DENIED),
        429 => ("Too Many Requests", RESOURCE_EXHAUSTED),
        431 => ("Request Header Fields Too Large", PERMISSION_DENIED),
        451 => ("Unavailable For Legal Reasons", PERMISSION_DENIED),
        500 => ("Internal Server Error", UNAVAILABLE),
        501 => ("Not Implemented", UNAVAILABLE),
        502 => ("Bad Gateway", UNAVAILABLE),
        503 => ("Service Unavailable", UNAVAILABLE),
        504 => ("Gateway Timeout", UNAVAILABLE),
        505 => ("HTTP Version Not Supported", UNAVAILABLE),
        506 => ("Variant Also Negotiates", UNAVAILABLE),
        507 => ("Insufficient Storage", UNAVAILABLE),
        508 => ("Loop Detected", UNAVAILABLE),
        510 => ("Not Extended", UNAVAILABLE),
        511 => ("Network Authentication Required", UNAVAILABLE),
        _ if status < 500 => ("Client Error", PERMISSION_DENIED),
        _ => ("Server Error", UNAVAILABLE),
    }
}
