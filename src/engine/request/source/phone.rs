//! Phone numbers: the same digits for every way of dialling one.

use std::str::FromStr;

/// Each entry has an ITU-T E.164 calling code, the length of its shortest numbers, and its ISO 3166 countries.
/// After a `/` come the prefixes other than 0 that are dialled there before a national or an international number.
const CALLING_CODES: &str = "1:10:US,CA,AG,AI,AS,BB,BM,BS,DM,DO,GD,GU,JM,KN,KY,LC,MP,MS,PR,SX,TC,TT,VC,VG,VI \
    7/8/10:10:RU,KZ 20:8:EG 27:5:ZA 30:10:GR 31:9:NL 32:8:BE 33:9:FR 34:9:ES 36/6:8:HU 39:6:IT,VA 40:6:RO \
    41:9:CH 43:4:AT 44:9:GB,UK,GG,IM,JE 45:8:DK 46:7:SE 47:8:NO,SJ 48:7:PL 49:5:DE 51:8:PE 52:10:MX 53:6:CU \
    54/9:10:AR 55:10:BR 56:9:CL 57:8:CO 58:10:VE 60:8:MY 61/11:9:AU,CC,CX 62:7:ID 63:6:PH 64:8:NZ 65:8:SG \
    66:8:TH 81/10:9:JP 82:5:KR 84:9:VN 86:7:CN 90:10:TR 91:10:IN 92:9:PK 93:9:AF 94:9:LK 95:6:MM 98:6:IR \
    211:9:SS 212:9:MA,EH 213:8:DZ 216:8:TN 218:9:LY 220:7:GM 221:9:SN 222:8:MR 223:8:ML 224:8:GN 225:10:CI \
    226:8:BF 227:8:NE 228:8:TG 229:10:BJ 230:7:MU 231:7:LR 232:8:SL 233:9:GH 234:10:NG 235:8:TD 236:8:CF \
    237:9:CM 238:7:CV 239:7:ST 240:9:GQ 241:7:GA 242:9:CG 243:7:CD 244:9:AO 245:9:GW 246:7:IO 248:7:SC 249:9:SD \
    250:8:RW 251:9:ET 252:6:SO 253:8:DJ 254:7:KE 255:9:TZ 256:9:UG 257:8:BI 258:8:MZ 260:9:ZM 261:9:MG \
    262:9:RE,YT 263:9:ZW 264:8:NA 265:7:MW 266:8:LS 267:7:BW 268:8:SZ 269:7:KM 290:4:SH 291:7:ER 297:7:AW \
    298:6:FO 299:6:GL 350:8:GI 351:9:PT 352:4:LU 353:7:IE 354:7:IS 355:8:AL 356:8:MT 357:8:CY 358:5:FI,AX \
    359:6:BG 370/8:8:LT 371:8:LV 372:7:EE 373:8:MD 374:8:AM 375/8/10:9:BY 376:6:AD 377:8:MC 378:8:SM 380:9:UA \
    381:7:RS 382:8:ME 383:8:XK 385:8:HR 386:8:SI 387:8:BA 389:8:MK 420:9:CZ 421:6:SK 423:7:LI 500:5:FK 501:7:BZ \
    502:8:GT 503:8:SV 504:8:HN 505:8:NI 506:8:CR 507:7:PA 508:6:PM 509:8:HT 590:9:GP,BL,MF 591:8:BO 592:7:GY \
    593:8:EC 594:9:GF 595:7:PY 596:9:MQ 597:6:SR 598:8:UY 599:7:CW,BQ 670:7:TL 672:6:NF 673:7:BN 674:7:NR \
    675:7:PG 676:5:TO 677:5:SB 678:5:VU 679:7:FJ 680:7:PW 681:6:WF 682:5:CK 683:4:NU 685:5:WS 686:5:KI 687:6:NC \
    688:5:TV 689:8:PF 690:4:TK 691:7:FM 692:7:MH 850:8:KP 852:8:HK 853:8:MO 855:8:KH 856:8:LA 880:6:BD 886:8:TW \
    960:7:MV 961:7:LB 962:8:JO 963:8:SY 964:8:IQ 965:8:KW 966:9:SA 967:7:YE 968:8:OM 970:8:PS 971:8:AE 972:8:IL \
    973:8:BH 974:8:QA 975:7:BT 976:8:MN 977:8:NP 992:9:TJ 993/8/10:8:TM 994:9:AZ 995:9:GE 996:9:KG 998:9:UZ";
/// The calling codes after which a 0 is part of the number.
const KEEP_ZERO: [&str; 6] = ["39", "225", "229", "241", "242", "378"];
/// No country's mobile numbers are longer, so more digits start with a calling code.
const LONGEST_NATIONAL: usize = 11;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Country {
    /// The calling code and the other prefixes, between slashes.
    prefixes: &'static str,
    /// The digits of its shortest numbers, mobile or fixed.
    length: usize,
}

impl FromStr for Country {
    type Err = String;

    fn from_str(code: &str) -> Result<Self, String> {
        let found =
            countries().find(|(_, names)| names.split(',').any(|name| name.eq_ignore_ascii_case(code)));
        match found {
            Some((country, _)) => Ok(country),
            None => Err(format!("{code:?} is not a country code such as \"US\"")),
        }
    }
}

impl Country {
    fn calling_code(self) -> &'static str {
        self.prefixes.split('/').next().unwrap_or_default()
    }

    /// The digits that stripping must leave, or two numbers that start like prefixes would become one.
    /// A number may lose its own start once where that can only be the calling code: it is still unlike all others.
    fn fewest_digits(self) -> usize {
        if self.prefixes.contains('/') { self.length } else { self.length - self.prefixes.len() }
    }
}

fn countries() -> impl Iterator<Item = (Country, &'static str)> {
    CALLING_CODES.split_ascii_whitespace().filter_map(|entry| {
        let (prefixes, rest) = entry.split_once(':')?;
        let (length, names) = rest.split_once(':')?;
        Some((Country { prefixes, length: length.parse().ok()? }, names))
    })
}

/// A number of `home` without its prefixes, or a foreign one with its calling code. `None` for what is no number.
pub fn canonical(text: &str, home: Option<Country>) -> Option<String> {
    let text = text.trim().trim_start_matches("tel:");
    let mut digits = digits(text)?;
    if digits.len() < 5 {
        return None;
    }
    let is_at_home = home.is_some_and(|home| digits.starts_with(home.calling_code()));
    if text.starts_with('+') && !is_at_home {
        digits = without_trunk_zero(&digits);
    }
    let rest = without_prefixes(&digits, home);
    let number = if rest.len() > LONGEST_NATIONAL { without_trunk_zero(rest) } else { rest.to_owned() };
    if number.len() <= 15 { Some(number) } else { None }
}

fn digits(text: &str) -> Option<String> {
    let mut digits = String::new();
    // In `+44 (0)20`, the 0 is dialled only at home.
    for letter in text.replace("(0)", "").chars() {
        match letter {
            '0'..='9' => digits.push(letter),
            '+' | '-' | '.' | '/' | '(' | ')' | '\u{2010}'..='\u{2015}' | '\u{2212}' => {}
            _ if letter.is_whitespace() => {}
            _ => return None,
        }
    }
    Some(digits)
}

/// Strips prefixes for as long as there are any, so every spelling of a number loses the same digits.
fn without_prefixes(digits: &str, home: Option<Country>) -> &str {
    let prefixes = Vec::from_iter(home.map_or("0", |home| home.prefixes).split('/').chain(["0"]));
    let fewest = home.map_or(1, Country::fewest_digits);
    let mut rest = digits;
    while let Some(shorter) = prefixes.iter().find_map(|prefix| rest.strip_prefix(prefix)) {
        if shorter.len() < fewest {
            break;
        }
        rest = shorter;
    }
    rest
}

/// `+44 020…` as `+44 20…`. `digits` start with a calling code.
fn without_trunk_zero(digits: &str) -> String {
    // Calling codes have up to three digits, so most numbers need no search.
    if !digits.bytes().skip(1).take(3).any(|digit| digit == b'0') {
        return digits.to_owned();
    }
    let mut codes = countries().map(|(country, _)| country.calling_code());
    match codes.find(|code| digits.starts_with(code)) {
        Some(code) if !KEEP_ZERO.contains(&code) => {
            [code, digits[code.len()..].trim_start_matches('0')].concat()
        }
        _ => digits.to_owned(),
    }
}
