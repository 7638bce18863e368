// A file that is too large is refused at its field, before any of it is sent.
document.addEventListener("change", ({ target }) => {
  if (!target.dataset.maxBytes) return;
  const tooLarge = target.files[0]?.size > Number(target.dataset.maxBytes);
  target.setCustomValidity(tooLarge ? target.dataset.tooLarge : "");
  target.reportValidity();
});
