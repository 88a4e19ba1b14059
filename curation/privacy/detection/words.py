"""Word lists for distinguishing person names from other words."""

_AMBIGUOUS_NAMES_TEXT = """
april art august autumn baker bank banks bar bell best bill bird bishop black block blue bond book brown bush can case
cash chance chase chip church city clay close cook cross dale date dawn day days dean del den der drew early east faith
field fields fine fish flowers foo ford forest fox frank free friend gates gene glass gold good grace grant gray green
grey guy hall hand hill holder home hope house hunt hunter jack january job joy june key king lane last law lee light
line link list little long love low major man march mark marks mason max may miles min moon more new night north page
park pass path pat pay penny pool pope porter post power price ray read red reed rice rich ring river rob rock rose
ruby sale sales sharp short sky small snow son south spring star stone street strong sue summer sun swift the train
true van von walker wall ward water way weeks wells west white will win winter wise wolf wood woods young
"""
AMBIGUOUS_NAMES = frozenset(_AMBIGUOUS_NAMES_TEXT.split())
"""Common words that are also names. On its own, one is replaced only if the context indicates a name."""

_NON_NAME_WORDS_TEXT = """
a about account add address admin after again agent all already also always amount and anonymous another answer any
anything are as ask assistant at available be because before booked booking both budget business but buy by call
cancel cancelled cannot card change check choose class confirm confirmation confirmed could create customer dear decline
default delete describe did does done dr each economy either email error even every everything explain failed false
finance find first fix flight flights fly for from get give got great guest had has have hello help here hey hi his how
however i id if in input invalid is it its just keep last let look looking madam make maybe me message miss missing
most move mr mrs ms mx my name need never next no none not note nothing now null number of ok okay on once one only
open or order other otherwise our output passenger payment play please prof provide put reason rebook refund remind
remove reply request reservation result return role run search see select send set she should show since sir some
something sorry start status stop string summarise summarize sure system take tell tenant test thank thanks that the
their them then there these they this those three to today tomorrow tonight tool total try turn two type unable
unfortunately unknown update use user validation value want was we were what when where which while who why with
would write yes yesterday you your
absolutely actually alright bonjour certainly ciao danke excellent gracias hola merci oui perfect wonderful
monday tuesday wednesday thursday friday saturday sunday february july september october november december
"""
NON_NAME_WORDS = frozenset(_NON_NAME_WORDS_TEXT.split())
"""Words that are never treated as names."""
