"""Where in a reply a call stands, and so whether it was meant.

`repair.dialects` can read a call that starts at a given place. This package decides which places
count. The same characters are a call on a line of their own, an example in a fence, and a draft
before `</think>`, and the text that tells which may come before them or long after. Meanwhile the
reply streams, and its prose must not wait.

Words
-----
opener    Where a call may begin, known by its first characters: `<tool_call>`, `bash(`, `{"name":`.
segment   What the text at an opener turns out to be. An *attempt* holds calls, readable or refused,
          and takes its text out of the reply. A *passage* stays text.
gap       The text between two segments, or after the last. Only gaps are searched for tags, since
          a call's own values may hold any.
overrun   A closer in a gap that nothing there opened. It shows that the call before had not ended.

While the text comes
--------------------
`scanner` gets each piece, and returns what may go out. It sleeps until a piece could hold an
opener, so most tokens cost one search. Awake, it drives `walk`:

    piece -> opener? --no--> out
               |
             quoted? --yes--> out           `quoting`, which reads all the text before the opener
               |
             surely no call? --yes--> out   `early_release`, which reads a bounded way ahead. It
               |                            also frees a call that the words before it only show
               |
             held, with all that follows, until the reply ends

Nothing becomes a call here. Every early answer depends only on a beginning of the text, and the
end of the reply asks the same questions again. That is why no split changes the result.

When the reply has ended
------------------------
1. `position` reads the block at each open opener, and makes an attempt or a passage of it by what
   shares its lines. `broken` does that for a block that cannot be read.
2. `hindsight` looks at the gaps. An overrun makes the attempts around it one unclear call. The end
   of a thought makes drafts of those before it, and an invented result voids those after it.
3. `findings` leaves out what the model did not mean now: calls that are only proposed or
   `shown`, `echoes` of a tool's result, recaps, drafts in a cut reply, and repeats. It adds the
   lines that `unknown_dialect` suspects. Those never run, and only earn a re-ask.

`passed_over` serves another question: a server has parsed a call, and we found no attempt for it.
It says where that call stood.

In doubt, text stays text. Every bound on work fails that way too.
"""
