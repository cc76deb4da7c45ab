"""Well-formed constraints for the fuzzers to damage, and the words of their languages."""

REGEXES = [
    r"[A-Z]{2}-\d{3,5}",
    r"(?i)(yes|no|maybe)[.!]?",
    r"^(?:\w+@\w+\.(com|org))$",
    r"(?P<year>\d{4})-(0[1-9]|1[0-2])",
    r"[^\s\"\\]{1,8}( [^\W\d]+)*",
    r"\p{Lu}\P{N}+[[:alpha:]\-]\u{1F327}\x41\u00e9",
    r"(?s:.){2}(?x: a b )|[\]\[^-]+?",
    r"(a|ab|abc)*(|c){2,}",
]
LARK = [
    'start: sum\nsum: product ("+" product)*\nproduct: NUMBER | "(" sum ")"\n%import common.NUMBER\n%ignore " "',
    '?start: "select"i names -> query\nnames: NAME ("," NAME)~0..2\nNAME.2: /[a-z]+/i\n%import common.WS\n%ignore WS',
    'start: [SIGN] DIGIT+ tail?\nSIGN: "+" | "-"\nDIGIT: "0".."9"\ntail: "." DIGIT~2 // cents\n   | "\\n"',
    'start: value\nvalue: STRING | "[" [value ("," value)*] "]"\n%import common.ESCAPED_STRING -> STRING',
    '%import common (INT, CNAME)\n!start: pair+\npair: CNAME "=" (INT | PAIR) ";"\nPAIR: INT ":" INT',
]
GBNF = [
    'root ::= item+\nitem ::= "- " [^\\n]{1,9} "\\n"',
    'root ::= "(" root ")" root | ""  # balanced',
    'root ::= (word ws){2} "!"?\nword ::= [a-zA-Z\\u00e9] [a-z0-9_-]*\nws ::= [ \\t\\x0a]*',
    'root ::= sum\nsum ::= sum "+" term | term\nterm ::= [0-9]+ | "\\"" . "\\""',
]
REGEX_PIECES = r"""
    \d \D \w \W \s \S \b \A \Z \z \1 \0 \cA \x \u \ud83c \p{L} \p{Nope} \P{Any} \pL \N{DASH} \U00110000
    (?: (?i) (?a) (?u) (?L) (?m) (?-i: (?= (?! (?<! (?<n> (?# (?> [^ [^] [] [^\s\S] [:^word:] [a-z] && -- ~~
    {0} {0,0} {,3} {2,} {3,1} {17} {300} {99999999999} *? ++
"""
GRAMMAR_PIECES = r"""
    start root sum NAME WS :: ::= -> .. %ignore %import %json %declare common. "" // /a*/ /(?i)/ /^a$/ /[^\s\S]/
    [] [^] ~0 ~3 {0} {2,} {,} {50} "a" "\x" "\ud800" "\U00110000" <s> "é".."a" /a/x /\//
"""
KEYWORD_PIECES = """
    type enum const minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength pattern format
    items prefixItems additionalItems unevaluatedItems contains minContains maxContains minItems maxItems uniqueItems
    properties patternProperties additionalProperties unevaluatedProperties propertyNames required minProperties
    maxProperties dependencies dependentRequired dependentSchemas allOf anyOf oneOf not if then else nullable default
    $ref $defs definitions $id id $anchor $dynamicRef $dynamicAnchor $recursiveRef $recursiveAnchor $schema
    contentEncoding discriminator
"""
REGEX_WORDS = REGEX_PIECES.split()
GRAMMAR_WORDS = [
    *GRAMMAR_PIECES.split(),
    *["\nstart: start", "\nA: A", "\nA: start", "\nroot ::= root", " | ", "\n%ignore /a*/", "\n%ignore start"],
]
KEYWORDS = KEYWORD_PIECES.split()
SCHEMA_VALUES = [
    *[
        "object",
        "array",
        "string",
        "integer",
        "number",
        "date-time",
        "email",
        "uuid",
        "uri",
        "ipv6",
        "duration",
        "regex",
        "time",
        "hostname",
    ],
    *(f"http://json-schema.org/draft-0{number}/schema#" for number in (3, 4, 6, 7)),
    "https://json-schema.org/draft/2019-09/schema",
    *({"$ref": target} for target in ("#", "#/$defs/x", "#/properties/a", "#/allOf/0", "#/enum/0", "#a", "urn:x")),
    *[{"x": {"$ref": "#"}}, {"x": {"$anchor": "a", "type": "string"}}, [{"$ref": "#"}], {"$id": "urn:x"}],
    *REGEXES,
]
