"""A registered op, as `GET /ops` lists it."""

from typing import Any

from pydantic import BaseModel, Field


class OpInput(BaseModel):
    name: str
    dtypes: list[str] = Field(description="The first is the default")
    layout: str = Field(description="The default")
    optional: bool


class OpArgument(BaseModel):
    name: str
    type: str
    required: bool
    default: Any = None


class OpInfo(BaseModel):
    name: str
    summary: str
    inputs: list[OpInput]
    variadic: bool = Field(description="Whether its one input may be given several times")
    args: list[OpArgument]
    compute: list[str] = Field(description="The keys of a case's `compute` that it takes")
    collective: bool
