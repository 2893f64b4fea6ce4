"""The words by which a text asks something of the user, gives an example, or asks to see a call.

Each language has one row. A question mark needs no row, since it means the same in all of them.
A cue only ever keeps text as text, which is what the client would have had without us. So a cue
that fires too often costs little, and one that is missing lets an unwanted call run.
"""

import re
from functools import cache
from typing import Literal, NamedTuple


class Cues(NamedTuple):
    """Patterns for one language, in lower case."""

    # Words which show that a question is put to the user, and not by the model to itself.
    address: str
    # A request that the user confirm or give something.
    request: str
    # Words which say that what follows is an example.
    example: str
    # In the user's message: a wish to see a call, or an order not to run it.
    only_to_see: str


_CALL = r"(?:(?:tool|function)[ _-]?(?:call|invocation)s?|calls? (?:that|which|you|would|looks?))"
_LANGUAGES = {
    "English": Cues(
        address=r"your?|(?:shall|may) (?:i|we)|should i (?:proceed|continue|go)",
        request=(
            r"(?:please|kindly),? (?:also |first |just |now )?(?:confirm|approve|provide|supply"
            r"|specify|give|tell|share|send|enter|choose|select|pick|clarify|verify|review"
            r"|indicate|reply|respond|answer|say|type)"
            # An offer of more help is a closing phrase, and waits for nothing.
            r"|let (?:me|us) know(?! if (?:there|you (?:need|have|require))| if [^.\n]{0,30}else)"
            r"|(?:need|require|await|awaiting|wait for|waiting for) (?:your|you to)"
            r"|(?:once|after|when|if|as soon as) you(?:'ve| have)? (?:confirm|approve|provide)"
            r"|once (?:confirmed|you(?:'ve| have) (?:confirmed|provided))"
            r"|(?:upon|with|have|get|receive) your (?:explicit )?(?:confirmation|approval)(?=, i"
            r"(?:'ll| will| can))|upon confirmation"
            r"|(?:can|could) you|(?:do|would) you (?:like|want|wish|confirm)"
            r"|(?:tell|give|send) me|(?:reply|respond|answer|type|say)(?: with)? \W{0,3}yes"
            r"|yes ?/ ?no|y/n"
        ),
        example=(
            r"for (?:example|instance)|e\.g\.,?(?=\W*$)|(?:example|sample)s?(?: \d)?(?=\W*$)"
            r"|(?:example|sample) (?:of|(?:tool |function |api )?calls?|usage|request|json)"
            r"|(?:you|one) would|how (?:i|we|it) would|(?:would|might|could) (?:look|be) (?:like"
            r"|as follows|something like)|what [^.\n]{1,40} (?:looks|would look) like"
        ),
        only_to_see=(
            r"(?:do not|don't|dont|never|without) (?:actually |really )?(?:run|execut|mak|call"
            r"|invok|perform)(?:e|n?ing)?(?: (?:it|them|anything|(?:this|that)(?=[.,!]|$| yet)"
            r"|(?:the|this|that|any|a) (?:tool|function|call|command|request)s?)|(?=[.!]|$| yet))"
            r"|(?:what|how) would [^?\n]{0,80}?(?:call|request|json)[^?\n]{0,80}? look"
            r"|how would you (?:call|invoke)"
            rf"|(?:show|display|print|example of)[^.?\n]{{0,30}}? {_CALL}"
            r"|(?:show|give|write|print)[^.?\n]{0,30}? json (?:of|for) [^.?\n]{0,30}?call"
            r"|(?:example|sample) (?:tool |function )?call"
            r"|show (?:me |us )?(?:the|a|your) call(?! (?!to |for |first)\w)"
        ),
    ),
    "Chinese": Cues(
        address="您|你",
        request="[请請](?:您|你|先)?(?:确认|確認|提供|告[诉訴知]|回[复覆]|[选選]择|[输輸]入)|是否[继繼]续",
        example=r"示例|范例|範例|例如|比如|[举舉]个?例|例子",
        only_to_see=(
            "(?:不要|别|別|无需|不用|请勿)(?:真的|实际)?(?:[执執]行|[运運]行|[调調]用)(?:它|工具)?"
            r"(?=\W|$)|(?:给我看|展示|演示).{0,30}[调調]用|[调調]用(?:的)?(?:示例|例子)"
        ),
    ),
    "Spanish": Cues(
        address="usted|quieres?|deseas?|puedes?|podrías?",
        request=(
            "por favor,? (?:confirm|proporcion|ind[ií]|d[ií]|env[ií]|respond)\\w*"
            "|conf[ií]rme(?:me)?"
        ),
        example="por ejemplo|un ejemplo|ejemplo(?=\\W*$)",
        only_to_see="(?:no l[ao] ejecutes?|sin ejecutarl[ao])|muéstr[ae]me la llamada",
    ),
    "Portuguese": Cues(
        address="você|deseja|gostaria",
        request="por favor,? (?:confirm|forneç|inform|envi|respond)\\w*",
        example="por exemplo|um exemplo|exemplo(?=\\W*$)",
        only_to_see="não (?:[ao] )?execute|sem executá-l[ao]|mostre(?:-me)? a chamada",
    ),
    "French": Cues(
        address="vous|votre|tu",
        request="(?:veuillez|merci de) (?:me )?(?:confirmer|fournir|indiquer|préciser)|confirmez",
        example="par exemple|un exemple|exemple(?=\\W*$)",
        only_to_see="ne l'exécutez? pas|sans l'exécuter|montrez?-moi l'appel",
    ),
    "German": Cues(
        address="sie|ihre?|du|deine?|soll ich",
        request=(
            "bitte (?:bestätigen?|geben|gib|nennen?|teilen?)|(?:bestätigen?|nennen?) (?:sie )?bitte"
        ),
        example="zum beispiel|ein beispiel|beispiel(?=\\W*$)",
        only_to_see=(
            "nicht ausführen|führe? (?:ihn|sie|es) (?:aber )?nicht aus|ohne \\w+ auszuführen"
        ),
    ),
    "Russian": Cues(
        address="вы|вам|ваш\\w*|ты|хотите",
        request="подтвердите|укажите|уточните|предоставьте|сообщите",
        example="например|пример(?=\\W*$| вызова)",
        only_to_see=(
            "не (?:выполняй|запускай)(?:те)?(?: (?:его|её|это)|(?=[.!]|$))|покажи(?:те)? вызов"
        ),
    ),
    "Japanese": Cues(
        address="ますか|ですか|でしょうか",
        request="(?:確認|教えて|入力|提供|指定|お知らせ)(?:して)?ください",
        example="例えば|たとえば|例(?:です|を示します)?(?=\\W*$)",
        only_to_see="実行(?:は)?(?:しないで|せずに)|呼び出し.{0,8}見せて",
    ),
    "Korean": Cues(
        address="까요|시겠",
        request="(?:확인|제공|입력)해 ?주|알려 ?주",
        example="예를 들어|예시",
        only_to_see="실행(?:은 )?하지 ?(?:마|말)|호출.{0,8}보여",
    ),
}
# A cue is whole words. Scripts that put no space between words have no such edge to look for.
_LETTER = "[a-zß-ÿа-яё]"


def has_cue(kind: Literal["address", "request", "example", "only_to_see"], text: str) -> bool:
    return _pattern(kind).search(text.lower().replace("’", "'")) is not None


@cache
def _pattern(kind: str) -> re.Pattern[str]:
    cues = "|".join(getattr(row, kind) for row in _LANGUAGES.values())
    return re.compile(rf"(?<!{_LETTER})(?:{cues})(?!{_LETTER})", re.MULTILINE)
