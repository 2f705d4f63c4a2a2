# Citations of the same paper, as in McCallum, Nigam and Ungar (2000): canopies from the words that two
# citations share, then edit distance field by field.
name: citations
input:
  kind: record
  fields: [author, title, date, venue]
refine:
  fields:
    author: {compare: edit}
    title: {compare: edit, weight: 3}
    date: {compare: edit}
    venue: {compare: edit}
