"""The limits on a request, and the shapes of bq's own API."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from bq.config import LongDocuments
from bq.data.limits import MAX_CHARACTERS
from bq.decode.summary import FinishReason, Views
from bq.evaluate.faithfulness import Faithfulness
from bq.serve.messages import Answer

MAX_TEXTS = 256
MAX_BEAMS = 16

Text = Annotated[str, Field(max_length=MAX_CHARACTERS)]
Texts = Annotated[list[Text], Field(max_length=MAX_TEXTS)]
Beams = Annotated[int, Field(ge=1, le=MAX_BEAMS)]
MinTokens = Annotated[int, Field(ge=0)]
MaxTokens = Annotated[int, Field(ge=1)]
LengthPenalty = Annotated[float, Field(ge=-5, le=5)]
NoRepeatNgram = Annotated[int, Field(ge=0)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class SummarizeRequest(Strict):
    """Give `text` or `texts`. Settings that are left out are the model's."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"text": "A long document ...", "views": True}]})

    text: Text | None = None
    texts: Texts | None = None
    beams: Beams | None = None
    min_tokens: MinTokens | None = None
    max_tokens: MaxTokens | None = None
    length_penalty: LengthPenalty | None = None
    no_repeat_ngram: NoRepeatNgram | None = None
    name_penalty: Annotated[float, Field(ge=0, le=100)] | None = None
    long_documents: LongDocuments | None = None
    faithfulness: bool = Field(default=False, description="Add the names and numbers that the document lacks.")
    views: bool = Field(default=False, description="Add what each of a DADU model's three models wrote.")

    @model_validator(mode="after")
    def _check_one_input(self) -> Self:
        if (self.text is None) == (self.texts is None):
            raise ValueError("give either `text`, a string, or `texts`, a list of strings")
        return self


class Result(BaseModel):
    summary: str
    finish_reason: FinishReason
    tokens_read: int
    tokens_dropped: int
    tokens_written: int
    parts: int
    model: str
    fingerprint: str
    views: Views | None = None
    faithfulness: Faithfulness | None = None

    @classmethod
    def of(cls, answer: Answer) -> Self:
        return cls(**answer.summary.fields(), model=answer.model.system, fingerprint=answer.model.fingerprint)


class Results(BaseModel):
    results: list[Result]


class Health(BaseModel):
    status: str
    fingerprint: str


class Refusal(BaseModel):
    error: str | dict[str, str] = Field(description="On OpenAI's routes, an object with `message` and `type`.")
