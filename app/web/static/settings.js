// Saving one row reloads the page, so this carries over what was typed in the other rows.

const STORE = "stablehand-drafts";

const editors = () => [...document.querySelectorAll("form.editor")];

function isEdited({ elements: { value: field } }) {
  return field.options ? !field.selectedOptions[0].defaultSelected : field.value !== field.defaultValue;
}

function reveal(element) {
  const closed = element.closest("details:not([open])");
  if (closed) {
    closed.open = true;
    reveal(element);
  }
  return closed !== null;
}

function markEdited() {
  for (const form of editors()) {
    const note = form.parentElement.querySelector(".unsaved");
    if (note.hidden === isEdited(form)) note.hidden = !note.hidden;
  }
}

document.addEventListener("submit", ({ target }) => {
  const drafts = editors()
    .filter((form) => form.elements.key.value !== target.elements.key?.value)
    .filter((form) => isEdited(form) || form.elements.value.ariaInvalid)
    .map(({ elements }) => [elements.key.value, elements.value.value]);
  if (target.elements.key) sessionStorage.setItem(STORE, JSON.stringify(drafts));
});

const drafts = new Map(JSON.parse(sessionStorage.getItem(STORE)));
sessionStorage.removeItem(STORE);
for (const { elements } of editors()) {
  if (!drafts.has(elements.key.value)) continue;
  elements.value.value = drafts.get(elements.key.value);
  reveal(elements.value);
}

// Only newer browsers open the sections around a link's target by themselves.
function revealTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target && reveal(target)) target.scrollIntoView();
}
addEventListener("hashchange", revealTarget);
revealTarget();

document.addEventListener("input", markEdited);
// A live update puts the server's attributes back.
new MutationObserver(markEdited).observe(document.body, { attributes: true, subtree: true });
markEdited();
