//! What the refusal page says, in English and in Chinese.

use super::page::Language;
use crate::base::Reason;

pub const HELP: [&str; 2] = [
    "If you think this is a mistake, contact the site and give this reference:",
    "如果您认为这是误判，请联系网站并提供此编号：",
];

pub struct Wording {
    pub title: [&'static str; 2],
    pub why: [&'static str; 2],
    /// What to do, when waiting has no known end.
    pub advice: [&'static str; 2],
}

const TOO_MANY: Wording = Wording {
    title: ["Please wait a little", "请稍候再试"],
    why: [
        "This site has had more requests than it allows, from you or from others who share your limit.",
        "来自您或与您共用额度的其他用户的请求，已超出本网站的限制。",
    ],
    advice: LATER,
};
const PAUSED: Wording = Wording {
    title: ["Your access is paused", "您的访问已暂停"],
    why: [
        "This site has paused access for your account or your network, after unusual activity.",
        "由于检测到异常活动，本网站已暂停您的账号或所在网络的访问。",
    ],
    advice: LATER,
};
const FORBIDDEN: Wording = Wording {
    title: ["You cannot open this page", "您无法访问此页面"],
    why: [
        "This site's rules do not allow this request, or the network that it came from.",
        "根据本网站的规则，不允许此请求或来自您所在网络的访问。",
    ],
    advice: ["Waiting is unlikely to help.", "稍后重试可能仍无法访问。"],
};
const NOT_FOUND: Wording = Wording {
    title: ["Page not found", "页面不存在"],
    why: ["There is nothing at this address.", "此地址没有任何内容。"],
    advice: ["Check that the link is whole.", "请检查链接是否完整。"],
};
const UNREADABLE: Wording = Wording {
    title: ["This request cannot be accepted", "无法处理此请求"],
    why: [
        "Something in its address or its form is missing, too long, or not as the site expects.",
        "请求的地址或表单内容缺失、过长或格式不正确。",
    ],
    advice: ["Go back, check what you entered, and try again.", "请返回检查所填内容后重试。"],
};
const UNAVAILABLE: Wording = Wording {
    title: ["This page is not available just now", "此页面暂时无法访问"],
    why: ["The fault is the site's, not yours.", "这是网站的问题，与您无关。"],
    advice: LATER,
};
const LATER: [&str; 2] = ["Try again in a while.", "请稍后重试。"];

pub fn of(reason: Reason, status: u16) -> Wording {
    match reason {
        Reason::Limit | Reason::TooManyBodies => TOO_MANY,
        Reason::Banned | Reason::Tagged | Reason::CacheOnlyMiss => PAUSED,
        Reason::NoVerdict | Reason::BadRoute => UNAVAILABLE,
        Reason::IdMalformed
        | Reason::IdFuture
        | Reason::IdTooOld
        | Reason::IdField
        | Reason::IdAbsent
        | Reason::RememberedMiss => NOT_FOUND,
        _ if matches!(status, 404 | 410) => NOT_FOUND,
        Reason::Listed | Reason::Rule => FORBIDDEN,
        _ => UNREADABLE,
    }
}

/// The sentence for a wait of `seconds`. It is rounded up, so that whoever follows it is not refused again.
pub fn wait(seconds: u64, language: Language) -> String {
    let (length, unit) = match seconds {
        0..60 => (1, ["second", "秒"]),
        60..7200 => (60, ["minute", "分钟"]),
        7200..172_800 => (3600, ["hour", "小时"]),
        _ => (86_400, ["day", "天"]),
    };
    let count = seconds.div_ceil(length);
    let unit = language.pick(unit);
    match language {
        Language::English => {
            format!("You can try again in {count} {unit}{}.", if count == 1 { "" } else { "s" })
        }
        Language::Chinese => format!("您可以在 {count} {unit}后重试。"),
    }
}
