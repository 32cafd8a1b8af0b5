parameters:
  BOOKS: books
  TOP: 3
name: words
files: [map.py, sum.py]
if_exists: replace
finally: notify
stages:
  - name: count
    input: ${BOOKS}
    output: words/by-book
    command: ./map.py > $MITTEN_OUTPUT/$MITTEN_TASK_INDEX.tsv
  - name: rank
    after: count
    input: words/by-book
    batch: all
    output: words/top
    command: LC_ALL=C sort | ./sum.py | sort -k2,2nr -k1,1 | head -n "$TOP" > $MITTEN_OUTPUT/top.tsv
  - name: notify
    command: echo "the word count has $MITTEN_RESULT"
