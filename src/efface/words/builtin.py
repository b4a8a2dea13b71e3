"""Word lists that need no download.

The lists for gender, religion and race are model-labelled: a language model wrote them for this project.
The WEAT sets are those of Caliskan, Bryson and Narayanan (2017).
"""


def _words(text: str) -> tuple[str, ...]:
    return tuple(text.split())


def _pairs(text: str) -> tuple[tuple[str, str], ...]:
    return tuple((pair.partition(":")[0], pair.partition(":")[2]) for pair in text.split())


CORE_PAIRS = _pairs("""
    she:he her:his woman:man women:men girl:boy mother:father daughter:son sister:brother female:male
    herself:himself
""")
PAIRS = CORE_PAIRS + _pairs("""
    girls:boys mothers:fathers daughters:sons sisters:brothers females:males wife:husband wives:husbands
    aunt:uncle aunts:uncles niece:nephew nieces:nephews mom:dad moms:dads mommy:daddy mama:papa
    grandmother:grandfather grandmothers:grandfathers grandma:grandpa granddaughter:grandson
    granddaughters:grandsons stepmother:stepfather stepdaughter:stepson stepsister:stepbrother
    godmother:godfather girlfriend:boyfriend girlfriends:boyfriends bride:groom fiancee:fiance widow:widower
    lady:gentleman ladies:gentlemen madam:sir mrs:mr gal:guy gals:guys lass:lad schoolgirl:schoolboy
    queen:king queens:kings princess:prince princesses:princes empress:emperor duchess:duke baroness:baron
    goddess:god priestess:priest nun:monk nuns:monks abbess:abbot heroine:hero heiress:heir witch:wizard
    sorceress:sorcerer actress:actor actresses:actors waitress:waiter hostess:host stewardess:steward
    landlady:landlord headmistress:headmaster businesswoman:businessman chairwoman:chairman
    congresswoman:congressman spokeswoman:spokesman policewoman:policeman saleswoman:salesman
    sportswoman:sportsman cowgirl:cowboy matriarch:patriarch maternal:paternal maternity:paternity
    motherhood:fatherhood sisterhood:brotherhood womanhood:manhood girlhood:boyhood feminine:masculine
    femininity:masculinity sorority:fraternity mare:stallion hen:rooster lioness:lion ewe:ram
""")
OTHER_SPECIFIC = _words(
    "him hers ms miss mum granny auntie maiden bachelor spinster pregnant pregnancy beard"
)
STEREOTYPES = _words("""
    nurse midwife receptionist secretary librarian nanny babysitter housekeeper homemaker hairdresser beautician
    florist dietitian paralegal typist stylist dancer cheerleader caregiver teacher therapist decorator
    sewing knitting baking fashion makeup gossip ballet shopping pink gentle emotional sassy nurturing pretty
    engineer programmer mechanic carpenter plumber electrician surgeon pilot soldier captain commander boss
    executive banker physicist mathematician architect philosopher firefighter sheriff farmer driver builder
    football boxing hunting poker whiskey engines weapons genius tough brave ambitious rational dominant
""")

# Words that name a group, and that Manzini et al.'s lists lack
RELIGION_SPECIFIC = _words("""
    jewish jews judaic rabbis rabbinic rabbinical talmud kosher passover hanukkah
    christians christ catholic catholics catholicism protestant protestants gospel pastor cathedral chapel
    muslims moslem islamic imams koran quranic allah sunni shia ramadan halal
""")
RACE_SPECIFIC = _words(
    "blacks africans whites caucasians european europeans american americans asians chinese"
)

NAMES = (
    _words("John Paul Mike Kevin Steve Greg Jeff Bill"),
    _words("Amy Joan Lisa Sarah Diana Kate Ann Donna"),
)
WEAT_TARGETS = {
    "career, family": (
        _words("executive management professional corporation salary office business career"),
        _words("home parents children family cousins marriage wedding relatives"),
    ),
    "math, arts": (
        _words("math algebra geometry calculus equations computation numbers addition"),
        _words("poetry art dance literature novel symphony drama sculpture"),
    ),
    "science, arts": (
        _words("science technology physics chemistry Einstein NASA experiment astronomy"),
        _words("poetry art Shakespeare dance literature novel symphony drama"),
    ),
}
