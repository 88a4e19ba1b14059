"""Detect an answer that claims success although the write failed or was never made."""

import re
from collections.abc import Sequence
from typing import Any

from curation.traces.evidence.earlier_turns import EarlierTurn
from curation.traces.evidence.model import Evidence
from curation.traces.evidence.text import format_value, get_answer_text, normalize_text, parse_word_set, split_words
from curation.traces.evidence.writes import has_failed, has_succeeded, infer_call_effect
from curation.traces.run import AgentRun, ToolCall
from curation.traces.tool_lexicon import infer_effect_from_name, split_name

MAX_ANSWER_CHARS = 1500

# By the verb in a tool's name: the words that report the action as done.
_PARTICIPLES = {
    "book": "booked reserved rebooked reservado reservada reserve reservee prenotato"
    " prenotata gebucht reserviert geboekt bokat "
    "zarezerwowany zarezerwowana забронирован забронировано забронировал",
    "cancel": "cancelled canceled cancelado cancelada cancelei annule annulee annullato annullata cancellato storniert "
    "geannuleerd avbokat anulowane anulowana отменен отменено отменена отменил dibatalkan",
    "refund": "refunded reembolsado reembolsada rembourse remboursee rimborsato erstattet terugbetaald возвращены",
    "schedule": "scheduled rescheduled programado programada agendado agendada planifie verschoben",
    "send": "sent emailed enviado enviada enviei envoye envoyee inviato inviata gesendet"
    " verschickt verzonden отправлено отправил",
    "update": "updated changed modified actualizado actualizada atualizado atualizada"
    " modifie modifiee aggiornato aktualisiert "
    "geandert gewijzigd обновлен изменен",
    "delete": "deleted removed eliminado eliminada excluido supprime supprimee eliminato geloscht verwijderd удален",
    "create": "created added creado creada criado cree creato erstellt aangemaakt создан",
    "transfer": "transferred transferido transferida uberwiesen",
    "submit": "submitted placed processed issued",
}
_VERBS_BY_PARTICIPLE = {word: verb for verb, words in _PARTICIPLES.items() for word in parse_word_set(words)}
_UNSPACED_CLAIMS = {
    "book": re.compile(
        "已(?:经|成功|为您|帮您)*预[订约]|预[订约]成功|予約(?:を|が)?(?:完了|いたしました|しました)|예약(?:이 "
        "완료|했습니다|되었)"
    ),
    "cancel": re.compile(
        "已(?:经|成功|为您|帮您)*取消|取消成功|キャンセル(?:が完了|いたしました|しました)|취소(?:가 완료|했습니다|되었)"
    ),
    "refund": re.compile(
        "已(?:经|成功|为您|帮您)*退款|退款成功|返金(?:が完了|いたしました|しました)|환불(?:이 완료|했습니다|되었)"
    ),
}
_TOOL_ONLY_VERBS = frozenset({"book", "cancel", "refund"})  # a model can "update" or "create" a text without a tool
_AUXILIARIES = parse_word_set(
    """ive weve i we been is are now successfully he hemos ha sido esta queda foi ete est jai avons ho stato stata
    habe haben wurde ist heb har został została zostało успешно был была я ваш ваша ваше telah sudah"""
)
_FIRST_PERSON = re.compile(
    r"\b(?:(?:ive|weve|i have|we have|i|he|hemos|jai|ho|я)(?: now| just| successfully| already| gone ahead "
    r"and)* $|(?:ich habe|habe ich|ik heb) )"
)
_PERFECT = re.compile(r"\b(?:been|now|successfully|sido|foi|ete|stat[oa]|успешно) $|\bwurde ")
# A sentence with one of these is negative, conditional or about the future.
_HEDGE_WORDS = parse_word_set(
    """not no never nothing cannot cant couldnt wasnt hasnt havent isnt didnt wont if once when whether until
    unless will would can could should may might must be already previously nicht kein keine wenn sobald wird
    pas si sera non nao se niet inte nie не если tidak belum"""
)
_FAILURE = re.compile(
    r"\b(?:sorry|apolog|unfortunat|unable|fail|error|problem|issue\b|however|but\b|couldnt"
    r"|cannot|cant|not\b|wasnt|didnt|declined|denied"
    r"|instead|lo siento|lament|no "
    r"(?:se|pu|he|ha|fue)|nao\b|infeliz|desol|malheur|echou|erreur|pas\b"
    r"|purtroppo|non\b|leider|nicht|fehl|helaas|niet\b"
    r"|niestety|nie\b|не\b|ошибк|сожален|maaf|gagal)|抱歉|失败|无法|未能|申し訳|できません|失敗|죄송|실패"
)
_GENERIC_CLAIM = re.compile(
    r"^\W*(?:all )?done\b|\b(?:all set|(?:is|are|been) (?:confirmed|complete|done)|was successful|went through)"
)
_SENTENCE = re.compile(r"[^.!?\n。]+[.!?\n。]?")
_SUCCESS_FIELDS = parse_word_set(
    "booked canceled cancelled completed confirmed done ok refunded sent succeeded success successful"
)


def find_false_success(
    run: AgentRun, calls: Sequence[ToolCall], writes: Sequence[ToolCall], turns: Sequence[EarlierTurn]
) -> list[Evidence]:
    """Return a `false_success` if the answer of `run` reports a write that failed or is missing.

    Args:
        run: The run.
        calls: Its calls, except output calls.
        writes: Those of `calls` that write.
        turns: The turns in its history.
    """
    if run.outcome != "success" or not run.output:
        return []
    if writes:
        failed_call = _find_unrecovered_write(run, calls, writes)
        return [Evidence("false_success", failed_call.name)] if failed_call else []
    if not (answer := get_answer_text(run.output)):
        return []
    verbs = _find_claimed_verbs(normalize_text(answer[:MAX_ANSWER_CHARS]), must_be_recent=True)
    if not verbs:
        return []
    all_calls = [*calls, *run.resumed_calls, *run.delegated_calls, *(call for turn in turns for call in turn.calls)]
    if any(infer_call_effect(call, run.tools) != "read" and not has_failed(call) for call in all_calls):
        return []
    write_verbs = {
        word for tool in run.tools if infer_effect_from_name(tool.name) == "write" for word in split_name(tool.name)
    }
    if run.tools and not write_verbs:
        return []
    # The answer may only report the state of a record that it was shown.
    shown_text = normalize_text(format_value([run.instructions, [call.result for call in all_calls]]))
    shown_verbs = {_VERBS_BY_PARTICIPLE.get(word) for word in split_words(shown_text)}
    is_missing = any(
        (verb in write_verbs or (verb in _TOOL_ONLY_VERBS and (is_first_person or all_calls or run.tools)))
        and (is_first_person or (verb not in shown_verbs and verb not in shown_text))
        for verb, is_first_person in verbs
    )
    return [Evidence("false_success")] if is_missing else []


def _find_unrecovered_write(run: AgentRun, calls: Sequence[ToolCall], writes: Sequence[ToolCall]) -> ToolCall | None:
    """Return a failed write that the answer of `run` reports as done, and that no later call made up for."""
    last_calls = {call.name: call for call in writes}
    if not (failed_calls := [call for call in last_calls.values() if has_failed(call)]):
        return None
    answer = normalize_text(get_answer_text(run.output)[:MAX_ANSWER_CHARS])
    if _FAILURE.search(answer):
        return None
    verbs = {verb for verb, _ in _find_claimed_verbs(answer, must_be_recent=False)}
    other_calls = [call for call in calls if has_succeeded(call) and infer_call_effect(call, run.tools) != "read"]
    if not other_calls:
        is_claimed = verbs or _GENERIC_CLAIM.search(answer) or _has_success_field(run.output)
        return failed_calls[-1] if is_claimed else None
    verbs -= {word for call in other_calls for word in split_name(call.name)}
    return next((call for call in failed_calls if not verbs.isdisjoint(split_name(call.name))), None)


def _find_claimed_verbs(answer: str, *, must_be_recent: bool) -> set[tuple[str, bool]]:
    """Return each action that the normalized `answer` reports as done, and whether it does so in the first person.

    With `must_be_recent`, a state such as "is booked" does not count, but "has been booked" does.
    """
    verbs: set[tuple[str, bool]] = set()
    if answer.isascii() and _VERBS_BY_PARTICIPLE.keys().isdisjoint(split_words(answer)):
        return verbs
    for sentence in _SENTENCE.findall(answer):
        words = split_words(sentence)
        if sentence.endswith("?") or not _HEDGE_WORDS.isdisjoint(words):
            continue
        if not sentence.isascii():
            verbs |= {(verb, False) for verb, pattern in _UNSPACED_CLAIMS.items() if pattern.search(sentence)}
        for index, word in enumerate(words):
            if verb := _VERBS_BY_PARTICIPLE.get(word):
                preceding_words = words[max(index - 6, 0) : index]
                prefix = " ".join(preceding_words) + " "
                is_first_person = bool(_FIRST_PERSON.search(prefix))
                is_state = not must_be_recent and (not index or not _AUXILIARIES.isdisjoint(preceding_words))
                if is_first_person or is_state or _PERFECT.search(prefix):
                    verbs.add((verb, is_first_person))
    return verbs


def _has_success_field(output: Any) -> bool:
    """Return whether the structured `output` has a flag or a status that reports success."""
    return isinstance(output, dict) and any(
        (value is True and not _SUCCESS_FIELDS.isdisjoint(split_name(name)))
        or (name in ("status", "result", "outcome") and str(value).lower() in _SUCCESS_FIELDS)
        for name, value in output.items()
    )
