# ruff: noqa: RUF001
import pytest

from curation.traces.complaints import is_complaint

COMPLAINTS = """
thats wrong|That’s not right.|WRONG!!!|nooo thats worng|ur wrong|umm that doesnt look right|still wrong
no i said sunday|I told you already, economy|i said 2 tickets not 3|No, I meant the other account
not what i asked for|this isn't what I wanted|hmm, that's not the flight I asked for|u booked the wrong day
you refunded the wrong item|You've got the date wrong|you misunderstood me|you didnt answer my question
that didnt work|this makes no sense|Your answer is incorrect, the fee is 20|you're not listening
wait what? i never said that|I asked for a summary, not a translation|you forgot the second passenger
you made that up|thanks but that is incorrect|wrong date, should be the 14th|why did you cancel it? i said keep it
ok but you mixed up the two orders|that wasn't my question|that's not helpful at all|no not that one
eso no es lo que pedí|te equivocaste de fecha|no, te dije el domingo|esta mal|isso tá errado|vc não entendeu
c'est faux|non, ce n'est pas ce que j'ai demandé|t'as pas compris|das stimmt nicht|du hast mich falsch verstanden
nein ich hab sonntag gesagt|hai sbagliato giorno|non è quello che ho chiesto|dat klopt niet|nie o to mi chodziło
yanlış anladın|bukan itu maksud saya|это неправильно|нет, я же сказал в воскресенье|ты ошибся|هذا غير صحيح
यह गलत है|ye galat hai|不对，我说的是周日|你理解错了|違います、日曜日です|そういう意味じゃない|그게 아니라 일요일이요
"""
OTHER_PROMPTS = """
my order is wrong, please refund it|you sent me the wrong size|the parcel came and it's not what I asked for
what's wrong with my account?|something went wrong at checkout|I entered the wrong address, can you change it
no|nope|no thanks|No, that's all|no, sunday please|not yet|that's right|that's not a problem|you're not wrong
sorry, I meant tuesday|my bad, I made a mistake|correct me if I'm wrong, but is it free?
it doesn't work since the update|your driver left it at the wrong door|you charged me twice
the app says "that is incorrect" when I log in
I asked for a blue one and got red|is it wrong to tip in Japan?|I said to my wife that we would fly|false|Wong
let me know if you missed anything|you forgot to ship the cable|your wrong delivery cost me a day
I don't understand my bill
translate "you are wrong" into French|this is not urgent|do you have the error code?|try again tomorrow at nine
The invoice total is incorrect|I was told the wrong gate at the airport|book it again|left or right?|that is not needed
mi pedido está mal|no, gracias|meu pedido veio errado|ma commande est incorrecte|non merci|meine Rechnung ist falsch
nein danke|il mio ordine è sbagliato|мой заказ неправильный|нет, спасибо|我的订单错了|不用了，谢谢|注文が間違っています
"""


def split_sample(text):
    return text.strip().replace("\n", "|").split("|")


def test_complaints_are_detected():
    assert [prompt for prompt in split_sample(COMPLAINTS) if not is_complaint(prompt, "Done.")] == []


def test_other_prompts_are_not_complaints():
    assert [prompt for prompt in split_sample(OTHER_PROMPTS) if is_complaint(prompt, "Done.")] == []


@pytest.mark.parametrize(
    ("previous_answer", "prompt", "expected"),
    [
        ("Is your address still 5 Elm Street?", "no, that's wrong", False),
        ("Do you mean the blue one?", "no not that one", False),
        ("I booked Friday. Anything else?", "no, that's wrong", True),
        ("Shall I book Friday?", "no, I said Sunday", True),
    ],
)
def test_reply_to_a_question_is_a_complaint_only_if_it_blames_the_agent(previous_answer, prompt, expected):
    assert is_complaint(prompt, previous_answer) is expected
