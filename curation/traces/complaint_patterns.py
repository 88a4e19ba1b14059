# ruff: noqa: RUF001
"""The phrases with which users reject an agent's answer, by language.

Patterns match normalized text: lowercase, with no diacritics or apostrophes, with `SPELLING_VARIANTS` replaced, and
with each run of punctuation and the end of the text written as " ,".

A phrase must be about the answer, not about the world. Verbs such as "send" and "charge" are therefore absent: in "you
sent the wrong size", "you" is the business.
"""

from typing import NamedTuple


class LanguagePatterns(NamedTuple):
    """The complaint patterns of one language."""

    keywords: str
    """Space-separated words, one of which occurs in every match. Empty if the patterns apply to all non-ASCII text."""
    rejection: str
    """Matches at the start of a prompt, where "that" or "it" can only refer to the previous answer."""
    blame: str
    """Matches anywhere, because it names the agent or the user's earlier request."""


NEGATIONS = "no|nope|nah|non|nein|nee|nao|nie|нет|hayır|hayir|nahi|nahin|नहीं|لا|不是|不|いいえ|いや|아니요|아니"
INTERJECTIONS = (
    "u+m+|u+h+|h+m+|er+m?|ugh|oh|ah|eh|wait|what|huh|sorry|but|and|ok|okay|well|actually|hey|dude|bro|man|lol|wtf|omg"
    "|again|thanks|thank you|come on|hold on|hang on|excuse me|seriously|i think|i believe|i am afraid|pretty sure"
    "|pero|oye|perdon|mais|euh|pardon|aber|ah+m|moment|mas|ma|scusa|maar|ale|но|ну"
)
CLOSING_QUESTIONS = (
    "(?:any|some)thing else|(?:that|this) help|(?:other|more|further) questions|algo mas|autre chose|noch etwas"
    "|sonst noch|mais alguma|algo mais|altro|nog iets|еще|其他|他に"
)
_VARIANTS_BY_SPELLING = {
    "you": "u yu",
    "your": "ur",
    "you are": "youre",
    "you have": "youve",
    "that is": "thats thts dats tats",
    "that": "tht taht dat",
    "this": "dis tihs",
    "the": "teh",
    "it is": "its",
    "i am": "im",
    "i have": "ive",
    "is not": "isnt aint",
    "are not": "arent",
    "was not": "wasnt",
    "did not": "didnt didn dint",
    "does not": "doesnt dosent doesent",
    "do not": "dont",
    "have not": "havent",
    "can not": "cant cannot",
    "not": "nto",
    "what": "wat wut waht wht",
    "wrong": "worng wrng rong wrog wrond wronf wromg",
    "incorrect": "incorect incorrct incorret inccorect",
    "right": "rite rigth rihgt",
    "correct": "corect",
    "asked": "askd aksed askt",
    "said": "sed siad",
    "meant": "ment",
    "answer": "anwser awnser anser",
    "misunderstood": "missunderstood misunderstod",
    "voce": "vc",
}
SPELLING_VARIANTS = {
    variant: spelling for spelling, variants in _VARIANTS_BY_SPELLING.items() for variant in variants.split()
}


def _join(*alternatives: str) -> str:
    return "|".join(alternatives)


_DEGREE = (
    "(?:(?:just|still|also|all|so|totally|completely|absolutely|simply|plain|clearly|definitely|really|actually"
    "|even|quite|exactly|literally|already|obviously|factually|specifically|dead|at all) ){0,3}"
)
_WRONG = f"{_DEGREE}(?:wrong|incorrect|inaccurate|false|untrue|mistaken|not {_DEGREE}(?:right|correct|true|accurate))"
_NOT_REQUESTED = (
    f"{_DEGREE}not {_DEGREE}(?:what|the (?:\\w+ ){{1,2}}(?:that )?) ?i (?:was |had |just )?"
    "(?:ask|asked|asking|said|meant|mean|requested|told you"
)
_ACTED = (
    "(?:got|have|gave|given|booked|cancell?ed|refunded|changed|picked|chose|selected|used|put|set|scheduled|moved"
    "|deleted|removed|added|updated|edited|wrote|entered|looked|checked|did|made|answered|calculated|translated"
    "|quoted|listed|showed|told|opened|are looking|are using)"
)
_RESPONSE = "(?:answer|response|reply|calculation|math|translation|summary|explanation|solution|suggestion|query)"

_YOU = f"(?<!if )\\byou (?:have )?{_DEGREE}"
_I = r"(?:^|, |\bno |\bbut )i "

ENGLISH = LanguagePatterns(
    "wrong incorrect inaccurate false untrue mistaken not never said told meant asked misunderstood misread"
    " misunderstanding mistake error messed screwed mixed forgot missed ignored ignoring left made making useless"
    " unhelpful nonsense sense hallucinating hallucinated again lied lying",
    _join(
        f"(?:that|this|it) {_DEGREE}(?:is |was |looks |seems |sounds )?{_WRONG}\\b(?! (?:of|to|that|with)\\b)",
        f"(?!false ){_WRONG}(?: again)? ,",
        r"(?:that|this) (?:does not|can not) (?:look|seem|sound|be) (?:right|correct|true)\b",
        r"wrong (?:answer|one|day|date|time|flight|file|person|amount)(?: ,| i\b)",
        r"that is (?:still )?(?:the wrong\b|not it ,)",
        f"(?:(?:that|this|it) (?:is |was )?)?{_NOT_REQUESTED}|want|wanted|need|needed|looking for)\\b",
        r"(?:that|this) (?:still )?(?:did not (?:work|help)|does not help|makes no sense)",
        r"(?:that|this) (?:still )?does not make (?:any )?sense",
        f"(?:(?:that|this) (?:is|was) )?{_DEGREE}(?:useless|unhelpful|nonsense|not (?:very )?helpful) (?:,|at all)",
        r"not that(?: one)? ,",
    ),
    _join(
        f"\\bthat (?:is|was) {_NOT_REQUESTED})\\b",
        r"\bnot what i (?:meant|said|asked(?! for)|was asking|told you)\b|\bnot my question\b",
        f"\\b(?:you are|you were) {_DEGREE}(?:wrong|incorrect|mistaken|useless|hallucinating|lying)\\b",
        f"\\byour {_DEGREE}(?:wrong|incorrect|mistaken|useless)(?: ,| about| again| i\\b| it\\b)",
        f"\\b(?:you are|your) {_DEGREE}(?:not (?:listening|helping|answering)|misunderstanding|making \\w+ up)",
        f"{_YOU}(?:misunderstood|misread|hallucinated|lied|ignored (?:my|what|the))\\b",
        f"{_YOU}(?:(?:messed|screwed|mixed) (?:\\w+ ){{0,2}}up|made (?:that|this|it) up)\\b",
        f"{_YOU}made an? (?:mistake|error)\\b",
        f"{_YOU}(?:forgot|missed|left out)\\b(?!.{{0,30}}\\b(?:send|ship|deliver|pack|box|parcel))",
        f"{_YOU}{_ACTED} (?:[\\w-]+ ){{0,3}}(?:wrong|incorrect|incorrectly)\\b",
        f"{_YOU}(?:did |do )?not {_DEGREE}(?:answer(?! the phone)|understand|understood|listen|read|follow|do what)",
        f"\\b(?:your|that) (?:last |previous )?{_RESPONSE} (?:is|was|looks|seems) {_WRONG}\\b",
        r"\b(?:that|this) (?:does|did) not (?:\w+ )?answer\b",
        f"{_I}{_DEGREE}(?:said(?! (?:to|that|so|goodbye|hello|yes|nothing)\\b)|told you)\\b",
        f"{_I}(?:did not|never) (?:ask(?:ed)? (?:you|about|that|for (?:that|this) ,)|say|said|tell you|told you)",
        r"^(?:no|nope) (?:, )?i (?:meant|asked (?:you|about|for))\b",
        r"(?:^|, )i asked (?:you|about|for) (?:(?!got|received|sent|but|and)[\w$€£-]+ ){1,6}(?:, )?not\b",
        r"\bwhy did you .{0,60}\bi (?:said|asked|told you)\b",
    ),
)
SPANISH = LanguagePatterns(
    "no mal incorrecto incorrecta falso equivocas equivocaste equivocado equivocada dije",
    _join(
        r"(?:eso |esto )?(?:(?:esta|sigue|sigue estando) mal|es (?:incorrecto|falso))\b|incorrecto ,",
        r"(?:eso |esto )?no es (?:correcto|cierto|verdad|asi)\b",
        r"(?:eso |esto )?no es (?:eso )?lo (?:que|q) (?:te |yo )?(?:pedi|queria|quiero|he pedido)",
    ),
    _join(
        r"\bte (?:has )?equivoc(?:as|aste|ado)\b|\bestas equivocad|\bentendiste mal",
        r"\bno (?:me )?(?:entendiste|has entendido|estas entendiendo)",
        r"\bno es lo (?:que|q) (?:te )?(?:pregunte|dije)",
        r"(?:^|, )(?:no )?(?:ya )?te dije\b|^no (?:, )?dije\b",
        r"\b(?:tu|esa) respuesta (?:es incorrecta|esta mal)",
    ),
)
PORTUGUESE = LanguagePatterns(
    "nao errado errada incorreto errou enganou disse falei",
    _join(
        r"(?:isso |isto )?(?:(?:ainda )?(?:esta|ta|e) (?:errado|incorreto)|nao (?:esta|ta) (?:certo|correto))\b",
        r"errado ,|(?:isso )?nao (?:e|foi|era) (?:isso|o que (?:eu )?pedi)",
    ),
    _join(
        r"\b(?:voce|tu) (?:errou|se enganou|(?:esta|ta) errad|nao entendeu|entendeu errado)",
        r"\bnao (?:e|foi) (?:isso|o) que (?:eu )?(?:perguntei|disse|quis dizer)",
        r"(?:^|, |\bnao )eu (?:ja )?(?:te )?(?:disse|falei)\b(?! com| para)",
        r"\b(?:sua|essa) resposta (?:esta|ta) errada",
    ),
)
FRENCH = LanguagePatterns(
    "pas faux incorrect trompe trompes trompez mal rien dit tort mauvaise fausse incorrecte",
    _join(
        r"(?:cest|c est|c) (?:(?:toujours|encore|completement) )?(?:faux|incorrect)\b|faux ,|mauvaise reponse",
        r"(?:ce nest|cest|c est|c) pas (?:du tout )?(?:ca|correct|exact|le bon|la bonne|ce que (?:jai|je))\b",
    ),
    _join(
        r"\b(?:tu te trompes|vous vous trompez|tu tes trompe|tu as tort|vous avez tort)",
        r"\b(?:tu n?as|tas|vous n?avez) (?:mal|pas|rien) compris|\bpas ma question",
        r"(?:^|, |\bnon )(?:jai|je tai|je vous ai) (?:deja |bien )?dit\b(?! a )",
        r"\b(?:ta|votre) reponse est (?:fausse|incorrecte)",
    ),
)
GERMAN = LanguagePatterns(
    "nicht falsch falsche falschen irrst gesagt quatsch unsinn missverstanden",
    _join(
        r"(?:das )?ist (?:(?:doch|leider|immer noch|total) )?(?:falsch|quatsch|unsinn|nicht (?:richtig|korrekt))\b",
        r"(?:das )?stimmt (?:(?:so|doch|leider|gar) )*nicht\b|falsch ,|falsche antwort",
        r"das ist nicht (?:das )?(?:, )?(?:was|wonach) ich",
    ),
    _join(
        r"\bdu (?:irrst dich|liegst falsch)|\bnicht meine frage|\b(?:deine|ihre) antwort ist falsch",
        r"\b(?:du hast|sie haben) (?:\w+ ){0,3}(?:(?:falsch|nicht) verstanden|missverstanden)",
        r"\bdu hast (?:den|die|das) falschen? \w+ (?!geschickt|geliefert)",
        r"\b(?:das|danach|so) habe? ich nicht (?:gefragt|gemeint|gesagt)",
        r"(?:\bich habe? doch|^nein (?:, )?ich habe?) (?:\w+ ){0,3}gesagt",
    ),
)
ITALIAN = LanguagePatterns(
    "non sbagliato sbagliata sbagli errato detto male",
    _join(
        r"(?:questo )?(?:e (?:sbagliato|errato)|non e (?:corretto|vero|giusto|cosi))\b",
        r"(?:questo )?non e (?:quello|cio) che (?:ti )?(?:ho|avevo) chiesto|sbagliato ,|risposta sbagliata",
    ),
    _join(
        r"\b(?:ti sbagli|hai sbagliato|non hai capito|hai capito male)\b",
        r"(?:^|, |\bno )(?:ti )?(?:ho|avevo) (?:gia )?detto\b(?! a )",
    ),
)
DUTCH = LanguagePatterns(  # `SPELLING_VARIANTS` turns "dat", "u" and "wat" into "that", "you" and "what"
    "niet fout verkeerd onjuist zei",
    r"(?:that |dit )?(?:klopt (?:helemaal )?niet|is (?:fout|verkeerd|onjuist|niet (?:juist|waar|what ik)))\b",
    _join(
        r"\b(?:je|you) (?:hebt|heeft) (?:\w+ ){0,2}(?:verkeerd|niet) begrepen",
        r"\bthat (?:vroeg|bedoelde) ik niet|(?:^|, |\bnee )ik zei\b",
    ),
)
POLISH = LanguagePatterns(
    "nie zle mylisz nieprawda",
    r"(?:to )?(?:nieprawda|(?:jest )?zle ,)",
    r"\bmylisz sie|\bnie o to (?:mi chodzi|pyta[lł]|prosi)|\b(?:nie|zle) (?:mnie )?zrozumia[lł]es",
)
TURKISH = LanguagePatterns(
    "yanlış yanlis degil istemedim sormadım sormadim anlamadın anlamadin",
    r"(?:bu )?(?:yanl[ıi]s(?: cevap)? ,|dogru degil)",
    r"\byanl[ıi]s anlad[ıi]n|\bbunu (?:sormad[ıi]m|istemedim)|\bbeni anlamad[ıi]n",
)
INDONESIAN = LanguagePatterns(
    "salah bukan", r"(?:itu|jawabannya|masih) salah\b|bukan itu\b", r"\b(?:kamu|anda|jawabanmu) salah (?:,|paham)"
)
ROMANIZED_HINDI = LanguagePatterns("galat", r"(?:ye|yeh) (?:to )?galat hai", r"\bgalat (?:jawab|samjh)")
NON_LATIN_SCRIPTS = LanguagePatterns(  # Russian, Arabic, Hindi, Chinese, Japanese and Korean
    "",
    _join(
        r"(?:это |опять |снова )?(?:не ?верно|не ?правильно|не ?правда|не так|не то) ,",
        r"это не то\b|неправильный ответ",
        r"(?:هذا|هذه) (?:خطأ|غلط|غير صحيح|ليس (?:صحيح|ما))|(?:خطأ|غلط|غير صحيح) ,",
        r"(?:यह|ये) (?:तो )?(?:गलत|ग़लत|सही नहीं) है|गलत जवाब",
        r"(?:这个?|這個?|还是|還是|完全)?(?:不[对對](?![外称稱])|[错錯]了)",
        r"[这這]不是我(?:想?要|[问問])|不是[这這][个個样樣]",
        r"(?:それは?|全然)?(?:違います|違う(?:よ|って| ,)|ちがいます|ちがう ,)",
        r"(?:それは?)?間違(?:って|い(?:です|だ))|そうじゃな|そうでは(?:な|あり)",
        r"(?:그건 |그거 )?(?:틀렸|틀린데|틀려요)|그게 아니",
    ),
    _join(
        r"\b(?:ты|вы) (?:ошиб(?:ся|лась|лись|аешься|аетесь)|не ?прав[аы]?\b)",
        r"\b(?:ты|вы) (?:меня )?(?:не|неправильно|не так) понял",
        r"\bя (?:же|ведь) (?:сказал|просил|говорил)|\bя не (?:это|об этом) (?:просил|спрашивал|имел)",
        r"انت (?:مخطئ|غلطان)|لم تفهم|إجابتك (?:خاطئة|غير صحيحة)",
        r"(?:आपने|तुमने) (?:गलत|ग़लत) (?:समझ|जवाब|बता)|मैंने (?:यह|ये) नहीं (?:पूछा|कहा)",
        r"[你您]又?(?:[说說搞弄算答订訂]|理解)?[错錯]了",
        r"[你您](?:[说說]的|的回答|的答案)(?:不[对對]|是[错錯])",
        r"答非所[问問]|我[说說问問]的不?是|不是我的意思|我不是[这這][个個]意思",
        r"(?:答え|回答)[がは](?:違|間違)|そういう意味(?:じゃ|では)",
        r"と言(?:いました|った)(?:よね|のに|でしょ)",
        r"잘못 (?:이해|알아들)|답변?이 틀|라고 했잖",
    ),
)
LANGUAGES = (
    *(ENGLISH, SPANISH, PORTUGUESE, FRENCH, GERMAN, ITALIAN, DUTCH, POLISH, TURKISH, INDONESIAN, ROMANIZED_HINDI),
    NON_LATIN_SCRIPTS,
)
