import numpy as np
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

from metaseed.report.segments import write_report
from metaseed.tables import TableModel, cluster_table, prepare_table
from metaseed.tables.infer.coded import find_coded

AGREE = "Strongly disagree|Disagree|Neither agree nor disagree|Agree|Strongly agree"
RNG = np.random.default_rng(0)
GROUPS = RNG.choice(3, 300)
VIEWS = np.array([[1, 1, 3, 3, 1, 2], [3, 1, 1, 3, 3, 1], [2, 3, 3, 1, 3, 3]])
CODES = RNG.normal(VIEWS[GROUPS], 0.6).round().clip(0, 4).astype(int)
QUESTIONS = [f"Q{i}. Is it so?" for i in (1, 2, 3, 4, 10, 11)]
SURVEY = pl.DataFrame(np.array(AGREE.split("|"))[CODES], QUESTIONS)


def read(**columns):
    return prepare_table(pl.DataFrame(columns), columns=list(columns), scale="none")[0]


@pytest.mark.parametrize(
    "scale",
    [
        AGREE,
        "Disagree strongly|Disagree|Somewhat disagree|Neutral|Somewhat agree|Agree|Agree strongly",
        "Very dissatisfied|Dissatisfied|Satisfied|Very satisfied",
        "Not at all important|Slightly important|Moderately important|Very important",
        "Very unimportant|Unimportant|Important|Very important|Extremely important",
        "Not at all likely|Not so likely|Somewhat likely|Very likely",
        "Definitely not|Probably not|Probably|Definitely",
        "Never|Very rarely|Rarely|Sometimes|Often|Very often|Always",
        "Very poor|Poor|Fair|Good|Very good|Excellent",
        "Very difficult|Difficult|Neither easy nor difficult|Easy|Very easy",
        "Much worse|Worse|About the same|Better|Much better",
        "None|Low|Medium|High",
        "Not at all|A little|Moderately|Quite a bit|Extremely",
        "Stimme überhaupt nicht zu|Stimme eher nicht zu|Teils/teils|Stimme eher zu|Stimme voll zu",
        "Sehr unzufrieden|Unzufrieden|Zufrieden|Sehr zufrieden",
        "Pas du tout d’accord|Plutôt pas d’accord|Plutôt d’accord|Tout à fait d’accord",
        "Totalmente en desacuerdo|En desacuerdo|Ni de acuerdo ni en desacuerdo|De acuerdo",
        "Strongly disagree|2|3|Neutral|5|6|Strongly agree",
    ],
)
def test_answers_are_numbered_in_their_order(scale):
    answers = scale.split("|")
    assert read(q=answers * 8).T.tolist() == [list(range(1, len(answers) + 1)) * 8]


def test_worded_ends_are_the_ends_of_the_numbers_and_no_missing_cells():
    cells = ["Not at all likely", *map(str, range(1, 10)), "Extremely likely"] * 8
    matrix, _ = prepare_table(pl.DataFrame({"Recommend": cells}), scale="none")
    assert matrix[:, 0].tolist() == list(range(11)) * 8


@pytest.mark.parametrize(
    "values",
    [
        "North|South|East",
        "Yes|No|None",
        "Yes|No|No internet service",
        "Employed|Unemployed|Not employed",
        "Poor|Good|Very good|Stellar",
    ],
)
def test_other_words_stay_a_category(values):
    assert read(q=values.split("|") * 8).shape[1] == len(values.split("|"))


def test_a_question_without_the_worst_grades_keeps_the_scale():
    matrix = read(a=AGREE.split("|") * 8, b=["agree", "Strongly Agree"] * 20)
    assert matrix[:, 1].tolist() == [4, 5] * 20


def test_words_give_the_segments_of_their_numbers_and_the_model_keeps_them(tmp_path, recwarn):
    skipped = np.random.default_rng(1).random(CODES.shape) < 0.06
    words = np.where(skipped, [["Don't know", "None", ""] * 2], SURVEY.to_numpy()).astype(str)
    frame = pl.DataFrame(words, QUESTIONS)
    result = cluster_table(frame, 3)
    coded = cluster_table(pl.DataFrame(np.where(skipped, np.nan, CODES + 1), QUESTIONS), 3)
    assert (result.labels == coded.labels).all() and not recwarn
    assert adjusted_rand_score(GROUPS, result.labels) > 0.85

    result.model.save(tmp_path / "model.json")
    model = TableModel.load(tmp_path)
    assert (model.predict(frame[:2]).labels == result.labels[:2]).all()
    with pytest.warns(UserWarning, match="'Meh' .* is not a known rating"):
        model.predict(frame.with_columns(pl.col(QUESTIONS[0]).replace("Strongly agree", "Meh")))
    write_report(result, tmp_path / "report.html")
    assert "1 = Strongly disagree, 2 = Disagree" in (tmp_path / "report.html").read_text("utf-8")


def test_a_lone_rating_describes_in_its_order():
    spend = np.random.default_rng(0).normal(10 * GROUPS)
    frame = pl.DataFrame({"spend": spend, "Risk": ["High", "Low", "Medium"] * 100})
    risk = cluster_table(frame, 3).summary()["profiles"][1]
    assert not risk["used"]
    assert [line["level"] for line in risk["lines"]] == ["Low", "Medium", "High"]


@pytest.mark.parametrize(
    ("typed", "meant"), [("q1,Q3", [0, 2]), ("Q1*", [0, 4, 5]), ("*1. is it so?", [0, 5])]
)
def test_questions_are_named_by_their_start_or_a_pattern(typed, meant):
    assert list(prepare_table(SURVEY, ignore=[typed])[1]) == [QUESTIONS[i] for i in meant]


def test_a_start_that_several_columns_share_names_none():
    with pytest.raises(ValueError, match="no column 'Spend'; did you mean"):
        prepare_table(pl.DataFrame(CODES[:, :2], ["Spend May", "Spend June"]), ignore=["Spend"])


def test_what_a_survey_tool_adds_forms_no_segments(tmp_path):
    rng = np.random.default_rng(2)
    city = rng.choice(2, 300)
    frame = SURVEY.with_columns(
        Duration=rng.lognormal(5, 0.5, 300),
        Latitude=rng.normal(34 + 7 * city, 0.1),
        Longitude=rng.normal(-118 + 44 * city, 0.1),
        Spend=rng.normal(100 + 30 * GROUPS, 10),
    )
    names, rows = frame.write_csv().split("\n", 1)
    notes = ",".join(f'"{{""ImportId"":""QID{j}""}}"' for j in range(frame.width))
    (tmp_path / "t.csv").write_text(f"{names}\n{notes}\n{rows}")
    result = cluster_table(tmp_path / "t.csv", 3)
    assert list(result.left_out) == ["Duration", "Latitude", "Longitude"]
    assert adjusted_rand_score(GROUPS, result.labels) > 0.9
    assert not prepare_table(frame, add=["Duration", "Latitude"])[1]


def test_transactions_are_averaged_over_a_rating_with_worded_ends(tmp_path):
    grades = np.random.default_rng(0).integers(7, size=300)
    cells = np.array(["Very poor", *"23456", "Very good"])[grades]
    frame = pl.DataFrame({"Customer": np.repeat(np.arange(60), 5), "Score": cells})
    cluster_table(frame, 2, per="Customer").model.save(tmp_path / "model.json")
    means = TableModel.load(tmp_path).predict(frame).to_frame()["Score_mean"]
    assert np.allclose(means, 1 + grades.reshape(60, 5).mean(axis=1))


def coded_survey(top=7, seed=0):
    rng = np.random.default_rng(seed)
    answers = rng.normal(VIEWS[GROUPS] * (top - 1) / 4 + 1, top / 8).round().clip(1, top)
    names = ["Price comes first", "I care for the planet", *QUESTIONS[2:]]
    return pl.DataFrame(answers, names)


@pytest.mark.parametrize("top", [5, 7, 10])
def test_ratings_in_numbers_judge_the_other_columns_too(top):
    rng, answers = np.random.default_rng(top), coded_survey(top)
    table = answers.with_columns(
        Duration=rng.lognormal(6, 0.6, 300),
        Latitude=rng.choice([40.7, 34.1], 300) + rng.normal(0, 0.1, 300),
        Longitude=rng.normal(-90, 9, 300),
        Spend=rng.normal(100 + 30 * GROUPS, 10),
    )
    assert set(prepare_table(table)[1]) == {"Duration", "Latitude", "Longitude"}


def test_small_numbers_that_do_not_hang_together_judge_nothing():
    rng = np.random.default_rng(0)
    table = pl.DataFrame(rng.integers(1, 6, (300, 4)), list("abcd"))
    assert prepare_table(table.with_columns(spend=rng.normal(9 * GROUPS)))[1] == {}


@pytest.mark.filterwarnings("ignore:In column")
@pytest.mark.parametrize(("top", "codes"), [(7, [99]), (7, [9]), (5, [8, 9]), (10, [98, 99])])
def test_a_scales_codes_for_no_answer_are_missing_in_every_question(top, codes):
    clean = coded_survey(top)
    cells, rng = clean.to_numpy().copy(), np.random.default_rng(0)
    skipped = rng.random(cells.shape) < 0.03
    skipped[:, 2] = np.arange(300) == 5  # a single one
    cells[skipped] = rng.choice(codes, skipped.sum())
    result = cluster_table(pl.DataFrame(cells, clean.columns), 3)
    np.testing.assert_array_equal(np.isnan(result.prepared.matrix), skipped)


def test_counts_that_thin_out_are_no_scale():
    counts = np.minimum(np.random.default_rng(0).poisson(1.5, (300, 4)), 5)
    counts[0] = 9
    table = pl.DataFrame(counts, list("abcd"))
    np.testing.assert_array_equal(prepare_table(table, scale="none")[0], counts)


def test_small_tables_of_counts_seldom_lose_a_value():
    rng = np.random.default_rng(0)
    tables = (rng.poisson(rng.uniform(0.5, 4, 10), (30, 10)) * 1.0 for _ in range(200))
    assert sum(any(codes for _, codes in find_coded(table).values()) for table in tables) <= 2


def test_an_idle_number_does_not_cut_across_places():
    rng = np.random.default_rng(0)
    towns = np.array([[51.5, -0.1], [52.5, -1.9], [55.9, -3.2]])
    depots = pl.DataFrame(rng.normal(towns[GROUPS], 0.1), ["Lat", "Lng"])
    depots = depots.with_columns(Docks=rng.integers(1, 6, 300))
    result = cluster_table(depots)
    assert adjusted_rand_score(GROUPS, result.labels) == 1
    assert list(result.left_out) == ["Docks"]
    assert prepare_table(depots, add=["Docks"])[1] == {}
    assert prepare_table(depots.with_columns(Docks=rng.normal(GROUPS + 3)))[1] == {}


def test_a_range_of_questions_can_be_named():
    for typed in ("Q2-Q10", "q2:q10"):
        assert list(prepare_table(SURVEY, columns=[typed])[1]) == [QUESTIONS[0], QUESTIONS[-1]]
    for typed in ("Q10-Q2", "Q2-", "Q2-Q12"):
        with pytest.raises(ValueError, match="has no column"):
            prepare_table(SURVEY, columns=[typed])


def test_answers_in_the_other_form_are_refused_in_one_sentence(recwarn):
    numbers = pl.DataFrame(CODES + 1, QUESTIONS)
    for fitted, later, form in ((SURVEY, numbers, "words"), (numbers, SURVEY, "numbers")):
        with pytest.raises(ValueError, match=f"export them as {form}"):
            cluster_table(fitted, 3).model.predict(later)
    assert not recwarn
