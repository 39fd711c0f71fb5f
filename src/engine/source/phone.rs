//! Phone numbers: the same digits for every way of dialling one.

use std::str::FromStr;

/// ITU-T E.164 calling codes, each with its ISO 3166 countries. After a `/` come the prefixes other than 0 that
/// are dialled there before a national or an international number.
const CALLING_CODES: &str = "1:US,CA,AG,AI,AS,BB,BM,BS,DM,DO,GD,GU,JM,KN,KY,LC,MP,MS,PR,SX,TC,TT,VC,VG,VI \
    7/8/10:RU,KZ 20:EG 27:ZA 30:GR 31:NL 32:BE 33:FR 34:ES 36/6:HU 39:IT,VA 40:RO 41:CH 43:AT 44:GB,UK,GG,IM,JE \
    45:DK 46:SE 47:NO,SJ 48:PL 49:DE 51:PE 52:MX 53:CU 54/9:AR 55:BR 56:CL 57:CO 58:VE 60:MY 61/11:AU,CC,CX 62:ID \
    63:PH 64:NZ 65:SG 66:TH 81/10:JP 82:KR 84:VN 86:CN 90:TR 91:IN 92:PK 93:AF 94:LK 95:MM 98:IR 211:SS 212:MA,EH \
    213:DZ 216:TN 218:LY 220:GM 221:SN 222:MR 223:ML 224:GN 225:CI 226:BF 227:NE 228:TG 229:BJ 230:MU 231:LR \
    232:SL 233:GH 234:NG 235:TD 236:CF 237:CM 238:CV 239:ST 240:GQ 241:GA 242:CG 243:CD 244:AO 245:GW 246:IO \
    248:SC 249:SD 250:RW 251:ET 252:SO 253:DJ 254:KE 255:TZ 256:UG 257:BI 258:MZ 260:ZM 261:MG 262:RE,YT 263:ZW \
    264:NA 265:MW 266:LS 267:BW 268:SZ 269:KM 290:SH 291:ER 297:AW 298:FO 299:GL 350:GI 351:PT 352:LU 353:IE \
    354:IS 355:AL 356:MT 357:CY 358:FI,AX 359:BG 370/8:LT 371:LV 372:EE 373:MD 374:AM 375/8/10:BY 376:AD 377:MC \
    378:SM 380:UA 381:RS 382:ME 383:XK 385:HR 386:SI 387:BA 389:MK 420:CZ 421:SK 423:LI 500:FK 501:BZ 502:GT \
    503:SV 504:HN 505:NI 506:CR 507:PA 508:PM 509:HT 590:GP,BL,MF 591:BO 592:GY 593:EC 594:GF 595:PY 596:MQ \
    597:SR 598:UY 599:CW,BQ 670:TL 672:NF 673:BN 674:NR 675:PG 676:TO 677:SB 678:VU 679:FJ 680:PW 681:WF 682:CK \
    683:NU 685:WS 686:KI 687:NC 688:TV 689:PF 690:TK 691:FM 692:MH 850:KP 852:HK 853:MO 855:KH 856:LA 880:BD \
    886:TW 960:MV 961:LB 962:JO 963:SY 964:IQ 965:KW 966:SA 967:YE 968:OM 970:PS 971:AE 972:IL 973:BH 974:QA \
    975:BT 976:MN 977:NP 992:TJ 993/8/10:TM 994:AZ 995:GE 996:KG 998:UZ";

#[derive(Clone, Copy, Debug)]
pub struct Country {
    /// The calling code and the other prefixes, between slashes.
    prefixes: &'static str,
}

impl FromStr for Country {
    type Err = String;

    fn from_str(code: &str) -> Result<Self, String> {
        let mut entries = CALLING_CODES.split_whitespace().filter_map(|entry| entry.split_once(':'));
        let entry =
            entries.find(|(_, countries)| countries.split(',').any(|it| it.eq_ignore_ascii_case(code)));
        entry
            .map(|(prefixes, _)| Self { prefixes })
            .ok_or_else(|| format!("{code:?} is not a country code such as \"US\""))
    }
}

/// The digits that are left once no prefix is. Stripping until then needs no table of number lengths: where a
/// national number itself starts like a prefix, every spelling of it loses the same digits.
pub fn canonical(text: &str, country: Option<Country>) -> Option<String> {
    let mut digits = String::new();
    // In `+44 (0)20`, the 0 is dialled only at home.
    for letter in text.trim().trim_start_matches("tel:").replace("(0)", "").chars() {
        match letter {
            '0'..='9' => digits.push(letter),
            // Arabic-Indic and Persian digits.
            '\u{660}'..='\u{669}' | '\u{6f0}'..='\u{6f9}' => {
                digits.push(char::from(b'0' + (letter as u8 & 0xf)))
            }
            '+' | '-' | '.' | '/' | '(' | ')' | '\u{2010}'..='\u{2015}' | '\u{2212}' => {}
            _ if letter.is_whitespace() => {}
            _ => return None,
        }
    }
    let prefixes = country.map_or("0", |country| country.prefixes).split('/').chain(["0"]);
    let mut rest = digits.as_str();
    while let Some(shorter) =
        prefixes.clone().find_map(|prefix| rest.strip_prefix(prefix)).filter(|it| !it.is_empty())
    {
        rest = shorter;
    }
    (digits.len() >= 5 && rest.len() <= 15).then(|| rest.to_owned())
}
